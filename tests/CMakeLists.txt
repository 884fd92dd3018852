set(KMUON_PYTHON python3 CACHE STRING "A Python with numpy and safetensors, for the program's tests")
set(KMUON_TEST_FILES . CACHE STRING "A regular expression for the C++ test files to compile")
include(support/entries.cmake)

set(cases
  core/core_test.cpp core/overlap_test.cpp
  algebra/algebra_test.cpp algebra/factorization_test.cpp algebra/matrix_test.cpp
  algebra/tensor_test.cpp algebra/indices_test.cpp
  capi/capi_test.cpp
  comm/communicator_test.cpp comm/nccl_test.cpp
  distributed/agreement_test.cpp distributed/data_parallel_test.cpp
  distributed/local_gradients_test.cpp distributed/strategies_test.cpp
  distributed/subsets_test.cpp distributed/plan_test.cpp
  io/mutation_test.cpp io/readers.cpp
  kernels/arena_test.cpp kernels/conformance_test.cpp kernels/vendor_test.cpp kernels/cpu_test.cpp
  functions/accuracy_test.cpp functions/axes_test.cpp functions/batch_deflation_test.cpp
  functions/deflation_test.cpp functions/inverse_root_test.cpp functions/lanes_test.cpp
  functions/on_gpu.cpp functions/plan_test.cpp functions/promise_test.cpp
  functions/schedule_test.cpp functions/truncated_polar_test.cpp functions/variants_test.cpp
  optim/complex_test.cpp optim/device_test.cpp optim/queued_step_test.cpp optim/functions_test.cpp
  optim/parameters_test.cpp optim/phases_test.cpp optim/restart_test.cpp
  optim/rule_test.cpp optim/soap_test.cpp optim/state_test.cpp optim/step_test.cpp
  optim/variants_test.cpp optim/memory_test.cpp
  partition/partition_test.cpp
  tape/tape_test.cpp)
list(FILTER cases INCLUDE REGEX "${KMUON_TEST_FILES}")
add_executable(kmuon_tests
  support/main.cpp support/dense.cpp support/events.cpp support/host_blas.cpp
  support/reference.cpp search/climb.cpp search/structured.cpp ${cases})
target_include_directories(kmuon_tests PRIVATE . ../examples)
target_compile_definitions(kmuon_tests PRIVATE KMUON_SKIP_STATUS=${skip_status}
  KMUON_CHECKPOINTS="${CMAKE_CURRENT_SOURCE_DIR}/checkpoints")
kmuon_add_microkernels(kmuon_amx_stand_in stand_ins/amx.cpp)
target_compile_options(kmuon_amx_stand_in PRIVATE -O1 -Wno-psabi)  # its vectors fit no register
target_link_libraries(kmuon_tests PRIVATE kmuon kmuon_amx_stand_in doctest::doctest LAPACK::LAPACK)
target_compile_options(kmuon_tests PRIVATE ${kmuon_arithmetic_flags})
if(CMAKE_CXX_FLAGS_RELEASE MATCHES -O3 AND NOT CUDA IN_LIST Kokkos_DEVICES)
  target_compile_options(kmuon_tests PRIVATE $<$<CONFIG:Release>:-O1>)  # compiles in half the time
endif()
add_each_case(core algebra kernels functions partition distributed io optim capi tape)

# A program of its own, because ThreadSanitizer cannot share one with ASan or follow OpenMP.
add_executable(kmuon_work_sharing exec/work_sharing_test.cpp)
target_include_directories(kmuon_work_sharing PRIVATE ../include)
target_compile_features(kmuon_work_sharing PRIVATE cxx_std_20)
find_package(Threads REQUIRED)
target_link_libraries(kmuon_work_sharing PRIVATE Kokkos::kokkos doctest::doctest Threads::Threads)
if(KMUON_SANITIZE)
  set_target_properties(kmuon_work_sharing PROPERTIES
    COMPILE_OPTIONS "-O1;-g1;-fsanitize=thread" LINK_OPTIONS -fsanitize=thread)
endif()
add_output_test(work_sharing "test cases: +[1-9]" $<TARGET_FILE:kmuon_work_sharing>)
set_tests_properties(work_sharing PROPERTIES TIMEOUT 300)

# For `./dev sanitize`, in the plain build. The kernels are compiled here, and so are watched.
if(NOT Kokkos_DEVICES MATCHES "CUDA|HIP|SYCL" AND NOT KMUON_SANITIZE)
  add_executable(kmuon_races EXCLUDE_FROM_ALL exec/races.cxx support/dense.cpp support/host_blas.cpp)
  target_include_directories(kmuon_races PRIVATE .)
  target_compile_options(kmuon_races PRIVATE -O1 -g1 -fsanitize=thread)
  target_link_libraries(kmuon_races PRIVATE kmuon doctest::doctest LAPACK::LAPACK -fsanitize=thread)
endif()

foreach(entry "many_threads;helpers*" "many_threads_deflate;fast deflates*")
  list(POP_FRONT entry name)
  add_test(NAME ${name} COMMAND kmuon_tests --test-case=${entry})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT OMP_NUM_THREADS=9
    SKIP_RETURN_CODE ${skip_status})
endforeach()
add_output_test(no_case_is_a_failure "test cases: +0 " FAILS
  $<TARGET_FILE:kmuon_tests> --test-case=absent)

if(kmuon_has_MPI)
  execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE launcher ERROR_QUIET)
  set(mpirun ${MPIEXEC_EXECUTABLE} ${MPIEXEC_PREFLAGS})
  if(launcher MATCHES "OpenRTE|Open MPI")
    # More ranks than cores, perhaps as root, and never off this machine.
    list(APPEND mpirun --allow-run-as-root --oversubscribe --bind-to none
      --mca btl self,vader --mca oob_tcp_if_include lo --mca pml ob1)
  endif()
  if(KMUON_SANITIZE)
    list(PREPEND mpirun env LSAN_OPTIONS=detect_leaks=0)  # MPI itself leaks
  endif()
  list(APPEND mpirun ${MPIEXEC_NUMPROC_FLAG})
endif()
add_test(NAME ranks COMMAND kmuon_tests --test-suite=ranks)
set_tests_properties(ranks PROPERTIES FAIL_REGULAR_EXPRESSION "skipped: it needs")
add_rank_test(ranks_1 1 ranks)
foreach(ranks 2 3 4 5)
  add_rank_test(ranks_${ranks} ${ranks} ranks,several_ranks)
endforeach()
# For the short SYCL lane, in which all cases take minutes.
add_rank_test(ranks_sample 2 "ranks;--test-case=a group on sub*,a step as a GPU*,a flat buffer*,*are averaged*,state comes back*,a code's own*")
add_rank_test(huge_message 2 huge)
add_rank_test(stalled_rank 2 stall "all-gather .collective [0-9]+. missed its deadline of 2 s" FAILS)
set_tests_properties(stalled_rank PROPERTIES TIMEOUT 60)

set(wide "--source-file=*/communicator_test.cpp,*/subsets_test.cpp,*/local_gradients_test.cpp")
add_rank_test(ranks_16 16 "ranks,several_ranks;${wide}")
if(launcher MATCHES "OpenRTE|Open MPI")
  foreach(ranks 3 16)
    add_test(NAME network_${ranks} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/network/run ${ranks} 500mbit
      $<TARGET_FILE:kmuon_tests> --no-skip "--test-case=the wire carries*,subsets work at once*")
    set_tests_properties(network_${ranks} PROPERTIES SKIP_RETURN_CODE ${skip_status} TIMEOUT 600)
  endforeach()
else()
  add_skipped_test(network "it needs Open MPI")
endif()

# The transport's conformance suite is what runs over MPI too.
if(mpirun AND NOT Kokkos_DEVICES MATCHES "CUDA|HIP")
  add_library(kmuon_nccl_stand_in OBJECT ../src/comm/nccl.cpp stand_ins/nccl/nccl.cpp)
  target_include_directories(kmuon_nccl_stand_in PRIVATE stand_ins/nccl)
  target_compile_definitions(kmuon_nccl_stand_in PUBLIC KMUON_NCCL_STAND_IN)
  target_compile_options(kmuon_nccl_stand_in PRIVATE -O0)
  target_link_libraries(kmuon_nccl_stand_in PUBLIC kmuon)
  set_target_properties(kmuon_nccl_stand_in PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(kmuon_tests PRIVATE kmuon_nccl_stand_in)
  add_rank_test(nccl 4 "ranks,several_ranks,nccl;${wide},*/nccl_test.cpp,*/data_parallel_test.cpp")
  add_rank_test(nccl_stalled_rank 2 stall "all-gather .collective [0-9]+. missed its deadline of 2 s" FAILS)
  set_property(TEST nccl nccl_stalled_rank APPEND PROPERTY ENVIRONMENT KMUON_OVER_NCCL=1)
elseif(kmuon_has_NCCL)
  add_test(NAME nccl COMMAND kmuon_tests --test-suite=ranks ${wide})  # a rank needs a GPU of its own
  set_tests_properties(nccl PROPERTIES ENVIRONMENT KMUON_OVER_NCCL=1)
else()
  add_skipped_test(nccl "kmuon was built without NCCL, and its stand-in needs MPI and no GPU")
endif()

if(mpirun)
  add_library(kmuon_cray OBJECT ../kernels/gpu/device_mpi.cpp)
  target_include_directories(kmuon_cray PRIVATE stand_ins/cray ${PROJECT_BINARY_DIR}/include)
  target_compile_definitions(kmuon_cray PRIVATE KMUON_WITH_MPI)
  target_compile_features(kmuon_cray PRIVATE cxx_std_20)
  target_link_libraries(kmuon_cray PRIVATE MPI::MPI_CXX)
  add_executable(kmuon_stand_ins stand_ins/stand_ins_test.cpp)
  target_compile_options(kmuon_stand_ins PRIVATE -O0)
  target_link_libraries(kmuon_stand_ins PRIVATE kmuon_cray kmuon doctest::doctest)
  add_output_test(stand_ins "test cases: +[1-9]" ${mpirun} 4 $<TARGET_FILE:kmuon_stand_ins>)
  set_tests_properties(stand_ins PROPERTIES ENVIRONMENT OMP_NUM_THREADS=1 TIMEOUT 120)
else()
  add_skipped_test(stand_ins "kmuon was built without MPI")
endif()

# A preset must fail where no tests were built.
add_output_test(presets "No tests were found" FAILS ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}
  -P ${support}/empty_preset.cmake)

if(KMUON_FUZZ)
  add_executable(kmuon_fuzz io/fuzz.cxx io/readers.cpp)
  target_link_libraries(kmuon_fuzz PRIVATE kmuon -fsanitize=fuzzer)
endif()

add_library(kmuon_host_call OBJECT EXCLUDE_FROM_ALL portability/host_call.cxx)
target_link_libraries(kmuon_host_call PRIVATE kmuon)

add_library(kmuon_wide_kernels OBJECT EXCLUDE_FROM_ALL portability/wide_kernels.cxx)
target_link_libraries(kmuon_wide_kernels PRIVATE kmuon)
set_target_properties(kmuon_wide_kernels PROPERTIES UNITY_BUILD OFF)

add_executable(kmuon_planted EXCLUDE_FROM_ALL portability/planted.cxx)
target_link_libraries(kmuon_planted PRIVATE kmuon)

add_executable(fast_math algebra/fast_math.cpp)
target_include_directories(fast_math PRIVATE ../include)
target_compile_features(fast_math PRIVATE cxx_std_20)
if(NOT CUDA IN_LIST Kokkos_DEVICES)
  target_compile_options(fast_math PRIVATE -ffast-math -fno-finite-math-only)
endif()
target_link_libraries(fast_math PRIVATE Kokkos::kokkos)
add_example_test(fast_math 1 "errors of")

add_library(kmuon_misuse OBJECT EXCLUDE_FROM_ALL algebra/misuse.cxx)
target_link_libraries(kmuon_misuse PRIVATE kmuon)
add_test(NAME misuse COMMAND ${KMUON_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/algebra/check_misuse.py
  ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target kmuon_misuse)

add_example_test(quickstart 1 "norm 0\\.[0-9]+\northogonalized")
add_example_test(septic_shards 3 "septic: residual 0\\.2[0-4]")
add_example_test(own_rules 3
  "lion: distance 0\\.[0-9]+\ngram-mean: distance [01]\\.[0-9]+\nshampoo: distance 0\\.[0-9]+\nmuon-eq: distance 0\\.")
add_example_test(pinn 1
  "Muon +lr 0.01  error 0\\.00[0-4].*SOAP +lr 0.01  error 0\\.00[0-4]" 0.01 2000 Muon SOAP)
add_example_test(fno 1 "Muon  lr 0.01  relative error 0\\.0[0-4]" 0.01)
add_example_test(potential 1 "KL-SOAP +lr 0.1   error 0\\.0[0-9].*the same to the last bit" 0.1 100 KL-SOAP)
add_python_test(tape_pytorch tape/test_pytorch.py kmuon_potential)
add_example_test(fit_c 1 "loss [0-9.e-]+, and [0-9.e-]+ after a restart")
add_example_test(fit_eigen 1 "relative error 0\\.00")
if(MPI_Fortran_FOUND)
  add_example_test(fit_fortran 3 "rank 2: loss")
else()
  add_example_test(fit_fortran 1 "rank 0: loss")
endif()

if(CMAKE_Fortran_COMPILER_LOADED)
  foreach(part complex soap)
    add_executable(${part}_fortran capi/${part}.f90)
    target_link_libraries(${part}_fortran PRIVATE kmuon::fortran)
    set_target_properties(${part}_fortran PROPERTIES Fortran_MODULE_DIRECTORY ${part}_modules)
  endforeach()
endif()
add_example_test(complex_fortran 1 "the phase is kept")
add_example_test(soap_fortran 1 "the step is rotated")

add_python_test(dry_run bench/test_dry_run.py kmuon_bench)
add_python_test(sweep sweep/test_sweep.py septic_sweep)

set(snippets ${CMAKE_CURRENT_BINARY_DIR}/snippets.cxx)
if(NOT EXISTS ${snippets})
  file(TOUCH ${snippets})
endif()
add_library(kmuon_snippets OBJECT EXCLUDE_FROM_ALL ${snippets})
target_include_directories(kmuon_snippets PRIVATE docs)
target_compile_options(kmuon_snippets PRIVATE -O0)
target_link_libraries(kmuon_snippets PRIVATE kmuon)
add_python_test(docs docs/test_docs.py kmuon_cli KMUON_SNIPPETS=${snippets}
  "KMUON_COMPILE_SNIPPETS='${CMAKE_COMMAND}' --build '${PROJECT_BINARY_DIR}' --target kmuon_snippets")

add_library(kmuon_faults MODULE cli/faults.cpp)
target_link_libraries(kmuon_faults PRIVATE ${CMAKE_DL_LIBS})
foreach(part files models orthogonalize step plan schedule variants soap checkpoint damage ranks pytorch)
  add_python_test(cli_${part} cli/test_${part}.py kmuon_cli KMUON_FAULTS=$<TARGET_FILE:kmuon_faults>)
endforeach()
