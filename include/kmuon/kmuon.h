/* kmuon for C, and through kmuon.f90 for Fortran. One thread at a time makes the calls. */
#ifndef KMUON_KMUON_H
#define KMUON_KMUON_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, performance-enum-size): this is C */

/* What every call that can fail returns. After the first two errors, nothing has changed. */
typedef enum kmuon_status {
  KMUON_OK,
  KMUON_INVALID_ARGUMENT,
  KMUON_BAD_FILE,
  KMUON_COMMUNICATION_ERROR,
  KMUON_ERROR
} kmuon_status;

enum { KMUON_HOST, KMUON_DEVICE }; /* where arrays lie; alike in a build without a GPU */
enum { KMUON_FP32, KMUON_FP64, KMUON_BF16, KMUON_FP16, KMUON_COMPLEX64, KMUON_COMPLEX128 };
enum { KMUON_ROW_MAJOR, KMUON_COLUMN_MAJOR };
enum { KMUON_MATRIX, KMUON_FLATTEN, KMUON_STACK };
enum { KMUON_REPLICATED, KMUON_ROWS, KMUON_COLS, KMUON_UNITS, KMUON_FLAT, KMUON_FLAT_BUFFER };
/* In place of a group, for clip, capturable, strategy, bucket_bytes and bf16_wire. */
enum { KMUON_OPTIMIZER = -1 };

/* A contiguous array. Zeros are the defaults, so set at least the rank and the shape. */
typedef struct kmuon_layout {
  int rank;
  int64_t shape[8]; /* of the whole tensor, of which the array may be a shard */
  int type;
  int order;
  int fold;
  int transposed; /* the matrix is [inputs, outputs] */
  int64_t split;  /* equal blocks of outputs */
  int partition;
  int64_t units;               /* for KMUON_UNITS, of the first axis */
  int64_t offset, buffer_size; /* for KMUON_FLAT_BUFFER */
} kmuon_layout;

/* More ways to make matrices of an array than a layout has. Zeros leave the layout's. */
typedef struct kmuon_form {
  int output_rank, output_axes[8]; /* counted from 0, in place of `fold` and `transposed` */
  int input_rank, input_axes[8];   /* all other axes count matrices */
  int split_count;                 /* blocks of these sizes, in place of `split` */
  int64_t split_sizes[8];
  int64_t split_repeats; /* the blocks recur this often, and a block's repeats are one matrix */
} kmuon_form;

typedef struct kmuon_report {
  int64_t step;
  double gradient_norm;
  int skipped; /* a gradient was not finite, and nothing has changed */
} kmuon_report;

typedef struct kmuon_optimizer kmuon_optimizer;

/* NOLINTEND(modernize-use-using, performance-enum-size) */

/* Why this thread's last failed call failed. It is valid until the next one fails. */
const char* kmuon_last_error(void);

/* Start Kokkos, after MPI_Init, and end it, once for a process. They leave yours alone. */
kmuon_status kmuon_initialize(void);
kmuon_status kmuon_finalize(void);

kmuon_status kmuon_create(int memory, kmuon_optimizer** optimizer);
/* Collective. It takes a Fortran handle, which C gets from MPI_Comm_c2f. */
kmuon_status kmuon_create_on_ranks(int memory, int communicator, kmuon_optimizer** optimizer);
/* For device arrays, on a cudaStream_t, a hipStream_t, or a pointer to an in-order sycl::queue.
   NULL is Kokkos's own. With a communicator it is collective, as above; NULL is one rank. */
kmuon_status kmuon_create_on_stream(void* stream, const int* communicator,
                                    kmuon_optimizer** optimizer);
/* Before kmuon_finalize and MPI_Finalize. It accepts NULL. */
void kmuon_destroy(kmuon_optimizer* optimizer);

/* The role is "muon", "adamw" or "soap". */
kmuon_status kmuon_add_group(kmuon_optimizer* optimizer, const char* role, int* group);
/* Settings go by the names of their C++ fields. Text is a name, "null", or a JSON list. */
kmuon_status kmuon_set(kmuon_optimizer* optimizer, int group, const char* name, double value);
kmuon_status kmuon_set_text(kmuon_optimizer* optimizer, int group, const char* name,
                            const char* value);
kmuon_status kmuon_get(kmuon_optimizer* optimizer, int group, const char* name, double* value);

/* Borrows both arrays. A NULL gradient is an absent one, even for an empty shard. `parameter` may
   be NULL. */
kmuon_status kmuon_add(kmuon_optimizer* optimizer, int group, const char* name, void* weight,
                       const void* gradient, const kmuon_layout* layout, int* parameter);
kmuon_status kmuon_add_with_form(kmuon_optimizer* optimizer, int group, const char* name,
                                 void* weight, const void* gradient, const kmuon_layout* layout,
                                 const kmuon_form* form, int* parameter);
kmuon_status kmuon_set_gradient(kmuon_optimizer* optimizer, int parameter, const void* gradient);

/* These five are collective, and return when they are done. But on a stream of your own, a step
   waits only for its report. `report` may be NULL. */
kmuon_status kmuon_step(kmuon_optimizer* optimizer, kmuon_report* report);
/* Each rank has its own gradients of replicated parameters, and `weight` in their mean. */
kmuon_status kmuon_step_local(kmuon_optimizer* optimizer, double weight, kmuon_report* report);
kmuon_status kmuon_save(kmuon_optimizer* optimizer, const char* folder);
kmuon_status kmuon_load(kmuon_optimizer* optimizer, const char* folder);
/* The weights and nothing else, whatever rule and floating type they were saved under. */
kmuon_status kmuon_load_weights(kmuon_optimizer* optimizer, const char* folder);

/* The two halves of kmuon_step. The first only queues it, and the second waits for its report. */
kmuon_status kmuon_queue_step(kmuon_optimizer* optimizer);
kmuon_status kmuon_last_report(kmuon_optimizer* optimizer, kmuon_report* report);

/* The steps applied, and those of them in which one parameter had a gradient. */
kmuon_status kmuon_steps(kmuon_optimizer* optimizer, int64_t* steps);
kmuon_status kmuon_set_steps(kmuon_optimizer* optimizer, int64_t steps);
kmuon_status kmuon_clock(kmuon_optimizer* optimizer, int parameter, int64_t* clock);
/* This rank's part of a buffer such as "momentum", to read or write between steps, until the state
   is reset or loaded, or until the first kmuon_step_local. `data` gets NULL if there is none.
   `layout` may be NULL. */
kmuon_status kmuon_state(kmuon_optimizer* optimizer, int parameter, const char* buffer, void** data,
                         kmuon_layout* layout);
/* Gives a parameter this clock, and a state of zeros to fill in. A clock of 0 has no state. */
kmuon_status kmuon_reset_state(kmuon_optimizer* optimizer, int parameter, int64_t clock);

/* These return when the output is written. It may be the input. Options are NULL or a JSON object:
   {"precision": "fp32"}. */
kmuon_status kmuon_orthogonalize(int memory, const void* input, void* output,
                                 const kmuon_layout* layout, const char* options);
kmuon_status kmuon_orthogonalize_on_stream(void* stream, const void* input, void* output,
                                           const kmuon_layout* layout, const char* options);
/* The stream is NULL, or one for KMUON_DEVICE. */
kmuon_status kmuon_orthogonalize_with_form(int memory, void* stream, const void* input,
                                           void* output, const kmuon_layout* layout,
                                           const kmuon_form* form, const char* options);

#ifdef __cplusplus
}
#endif

#endif
