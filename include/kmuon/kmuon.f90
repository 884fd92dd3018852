! kmuon for Fortran: the interface of kmuon.h, which documents it. Strings end in c_null_char, and
! arrays, which must be contiguous targets, go by c_loc.
module kmuon
  use, intrinsic :: iso_c_binding
  implicit none

  enum, bind(c)
    enumerator :: KMUON_OK = 0, KMUON_INVALID_ARGUMENT, KMUON_BAD_FILE
    enumerator :: KMUON_COMMUNICATION_ERROR, KMUON_ERROR
    enumerator :: KMUON_HOST = 0, KMUON_DEVICE
    enumerator :: KMUON_FP32 = 0, KMUON_FP64, KMUON_BF16, KMUON_FP16
    enumerator :: KMUON_COMPLEX64, KMUON_COMPLEX128
    enumerator :: KMUON_ROW_MAJOR = 0, KMUON_COLUMN_MAJOR
    enumerator :: KMUON_MATRIX = 0, KMUON_FLATTEN, KMUON_STACK
    enumerator :: KMUON_REPLICATED = 0, KMUON_ROWS, KMUON_COLS, KMUON_UNITS
    enumerator :: KMUON_FLAT, KMUON_FLAT_BUFFER
    enumerator :: KMUON_OPTIMIZER = -1
  end enum

  type, bind(c) :: kmuon_layout
    integer(c_int) :: rank = 0
    integer(c_int64_t) :: shape(8) = 0
    integer(c_int) :: type = KMUON_FP32, order = KMUON_COLUMN_MAJOR, fold = KMUON_MATRIX
    integer(c_int) :: transposed = 0
    integer(c_int64_t) :: split = 0
    integer(c_int) :: partition = KMUON_REPLICATED
    integer(c_int64_t) :: units = 0, offset = 0, buffer_size = 0
  end type

  type, bind(c) :: kmuon_form  ! its axes count from 0
    integer(c_int) :: output_rank = 0, output_axes(8) = 0, input_rank = 0, input_axes(8) = 0
    integer(c_int) :: split_count = 0
    integer(c_int64_t) :: split_sizes(8) = 0, split_repeats = 0
  end type

  type, bind(c) :: kmuon_report
    integer(c_int64_t) :: step
    real(c_double) :: gradient_norm
    integer(c_int) :: skipped
  end type

  interface
    integer(c_int) function kmuon_initialize() bind(c)
      import
    end function

    integer(c_int) function kmuon_finalize() bind(c)
      import
    end function

    integer(c_int) function kmuon_create(memory, optimizer) bind(c)
      import
      integer(c_int), value :: memory
      type(c_ptr), intent(out) :: optimizer
    end function

    integer(c_int) function kmuon_create_on_ranks(memory, communicator, optimizer) bind(c)
      import
      integer(c_int), value :: memory, communicator
      type(c_ptr), intent(out) :: optimizer
    end function

    integer(c_int) function kmuon_create_on_stream(stream, communicator, optimizer) bind(c)
      import
      type(c_ptr), value :: stream
      integer(c_int), intent(in), optional :: communicator
      type(c_ptr), intent(out) :: optimizer
    end function

    subroutine kmuon_destroy(optimizer) bind(c)
      import
      type(c_ptr), value :: optimizer
    end subroutine

    integer(c_int) function kmuon_add_group(optimizer, role, group) bind(c)
      import
      type(c_ptr), value :: optimizer
      character(kind=c_char), intent(in) :: role(*)
      integer(c_int), intent(out) :: group
    end function

    integer(c_int) function kmuon_set(optimizer, group, name, value) bind(c)
      import
      type(c_ptr), value :: optimizer
      integer(c_int), value :: group
      character(kind=c_char), intent(in) :: name(*)
      real(c_double), value :: value
    end function

    integer(c_int) function kmuon_set_text(optimizer, group, name, value) bind(c)
      import
      type(c_ptr), value :: optimizer
      integer(c_int), value :: group
      character(kind=c_char), intent(in) :: name(*), value(*)
    end function

    integer(c_int) function kmuon_get(optimizer, group, name, value) bind(c)
      import
      type(c_ptr), value :: optimizer
      integer(c_int), value :: group
      character(kind=c_char), intent(in) :: name(*)
      real(c_double), intent(out) :: value
    end function

    integer(c_int) function kmuon_add(optimizer, group, name, weight, gradient, layout, parameter) &
        bind(c)
      import
      type(c_ptr), value :: optimizer, weight, gradient
      integer(c_int), value :: group
      character(kind=c_char), intent(in) :: name(*)
      type(kmuon_layout), intent(in) :: layout
      integer(c_int), intent(out), optional :: parameter
    end function

    integer(c_int) function kmuon_add_with_form(optimizer, group, name, weight, gradient, layout, &
        form, parameter) bind(c)
      import
      type(c_ptr), value :: optimizer, weight, gradient
      integer(c_int), value :: group
      character(kind=c_char), intent(in) :: name(*)
      type(kmuon_layout), intent(in) :: layout
      type(kmuon_form), intent(in) :: form
      integer(c_int), intent(out), optional :: parameter
    end function

    integer(c_int) function kmuon_set_gradient(optimizer, parameter, gradient) bind(c)
      import
      type(c_ptr), value :: optimizer, gradient
      integer(c_int), value :: parameter
    end function

    integer(c_int) function kmuon_step(optimizer, report) bind(c)
      import
      type(c_ptr), value :: optimizer
      type(kmuon_report), intent(out), optional :: report
    end function

    integer(c_int) function kmuon_queue_step(optimizer) bind(c)
      import
      type(c_ptr), value :: optimizer
    end function

    integer(c_int) function kmuon_last_report(optimizer, report) bind(c)
      import
      type(c_ptr), value :: optimizer
      type(kmuon_report), intent(out) :: report
    end function

    integer(c_int) function kmuon_step_local(optimizer, weight, report) bind(c)
      import
      type(c_ptr), value :: optimizer
      real(c_double), value :: weight
      type(kmuon_report), intent(out), optional :: report
    end function

    integer(c_int) function kmuon_save(optimizer, folder) bind(c)
      import
      type(c_ptr), value :: optimizer
      character(kind=c_char), intent(in) :: folder(*)
    end function

    integer(c_int) function kmuon_load_weights(optimizer, folder) bind(c)
      import
      type(c_ptr), value :: optimizer
      character(kind=c_char), intent(in) :: folder(*)
    end function

    integer(c_int) function kmuon_load(optimizer, folder) bind(c)
      import
      type(c_ptr), value :: optimizer
      character(kind=c_char), intent(in) :: folder(*)
    end function

    integer(c_int) function kmuon_steps(optimizer, steps) bind(c)
      import
      type(c_ptr), value :: optimizer
      integer(c_int64_t), intent(out) :: steps
    end function

    integer(c_int) function kmuon_set_steps(optimizer, steps) bind(c)
      import
      type(c_ptr), value :: optimizer
      integer(c_int64_t), value :: steps
    end function

    integer(c_int) function kmuon_clock(optimizer, parameter, clock) bind(c)
      import
      type(c_ptr), value :: optimizer
      integer(c_int), value :: parameter
      integer(c_int64_t), intent(out) :: clock
    end function

    integer(c_int) function kmuon_state(optimizer, parameter, buffer, data, layout) bind(c)
      import
      type(c_ptr), value :: optimizer
      integer(c_int), value :: parameter
      character(kind=c_char), intent(in) :: buffer(*)
      type(c_ptr), intent(out) :: data
      type(kmuon_layout), intent(out), optional :: layout
    end function

    integer(c_int) function kmuon_reset_state(optimizer, parameter, clock) bind(c)
      import
      type(c_ptr), value :: optimizer
      integer(c_int), value :: parameter
      integer(c_int64_t), value :: clock
    end function

    integer(c_int) function kmuon_orthogonalize_on_stream(stream, input, output, layout, options) &
        bind(c)
      import
      type(c_ptr), value :: stream, input, output
      type(kmuon_layout), intent(in) :: layout
      character(kind=c_char), intent(in), optional :: options(*)
    end function

    integer(c_int) function kmuon_orthogonalize_with_form(memory, stream, input, output, layout, &
        form, options) bind(c)
      import
      integer(c_int), value :: memory
      type(c_ptr), value :: stream, input, output
      type(kmuon_layout), intent(in) :: layout
      type(kmuon_form), intent(in) :: form
      character(kind=c_char), intent(in), optional :: options(*)
    end function

    integer(c_int) function kmuon_orthogonalize(memory, input, output, layout, options) &
        bind(c)
      import
      integer(c_int), value :: memory
      type(c_ptr), value :: input, output
      type(kmuon_layout), intent(in) :: layout
      character(kind=c_char), intent(in), optional :: options(*)
    end function
  end interface

contains

  ! A column-major array of the shape that `shape(array)` gives.
  pure type(kmuon_layout) function kmuon_layout_of(extents, type) result(layout)
    integer, intent(in) :: extents(:)
    integer(c_int), intent(in) :: type
    layout%rank = size(extents)
    layout%shape(:min(size(extents), 8)) = extents(:min(size(extents), 8))
    layout%type = type
  end function

  ! kmuon_last_error, as a Fortran string.
  function kmuon_message() result(message)
    character(:), allocatable :: message
    character(kind=c_char), pointer :: text(:)
    interface
      type(c_ptr) function kmuon_last_error() bind(c)
        import
      end function
      integer(c_size_t) function strlen(string) bind(c)
        import
        type(c_ptr), value :: string
      end function
    end interface
    call c_f_pointer(kmuon_last_error(), text, [strlen(kmuon_last_error())])
    message = transfer(text, repeat(' ', size(text)))
  end function
end module
