add_library(kmuon_workloads OBJECT product.cpp workloads.cpp)
target_link_libraries(kmuon_workloads PUBLIC kmuon)
add_executable(kmuon_bench dry_run/dry_run.cpp main.cpp steps.cpp threads.cpp)
target_link_libraries(kmuon_bench PRIVATE kmuon_workloads benchmark::benchmark CLI11::CLI11)
add_executable(kmuon_scaling ranks.cpp)
target_link_libraries(kmuon_scaling PRIVATE kmuon_workloads)
add_executable(kmuon_saving saving.cpp)
target_link_libraries(kmuon_saving PRIVATE kmuon_workloads)
add_executable(kmuon_algebra algebra/cases.cpp algebra/main.cpp algebra/plain.cpp
  algebra/simulation.cpp)
target_link_libraries(kmuon_algebra PRIVATE kmuon benchmark::benchmark)
set_source_files_properties(algebra/cases.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT CUDA IN_LIST Kokkos_DEVICES AND NOT CMAKE_CROSSCOMPILING)
  set_source_files_properties(algebra/plain.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_OPTIONS "-O3;-march=native;-ffp-contract=fast")
endif()
foreach(target kmuon_workloads kmuon_algebra kmuon_bench kmuon_saving kmuon_scaling)
  kmuon_strict(${target})
endforeach()
if(kmuon_has_EXAMPLES)
  add_executable(kmuon_potential potential.cpp)
  target_link_libraries(kmuon_potential PRIVATE potential_model nlohmann_json::nlohmann_json)
  target_compile_options(kmuon_potential PRIVATE -O0)
  kmuon_strict(kmuon_potential)
endif()

add_custom_target(bench COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE:kmuon_bench> USES_TERMINAL)

if(kmuon_has_SWEEP)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/sweep)
  add_library(kmuon_sweep_library STATIC sweep/cases.cpp sweep/host_blas.cpp sweep/inputs.cpp
    sweep/native.cpp sweep/peaks.cpp sweep/phases.cpp sweep/provenance.cpp sweep/reporters.cpp
    sweep/sweep.cpp sweep/trial.cpp ${generated}/commit.cpp $<TARGET_OBJECTS:kmuon_workloads>)
  add_library(kmuon::sweep ALIAS kmuon_sweep_library)
  set_target_properties(kmuon_sweep_library PROPERTIES OUTPUT_NAME kmuon_sweep EXPORT_NAME sweep)
  target_link_libraries(kmuon_sweep_library PUBLIC kmuon
    PRIVATE benchmark::benchmark LAPACK::LAPACK ${CMAKE_DL_LIBS} $<BUILD_INTERFACE:CLI11::CLI11>)
  target_include_directories(kmuon_sweep_library PRIVATE ${generated})
  kmuon_strict(kmuon_sweep_library)

  string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
  string(STRIP "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}" flags)
  string(APPEND flags " $<JOIN:$<FILTER:$<TARGET_PROPERTY:kmuon,COMPILE_OPTIONS>,EXCLUDE,^-W>, >")
  set(libraries "; Google Benchmark ${benchmark_VERSION}")
  if(kmuon_has_KOKKOS_KERNELS)
    string(PREPEND libraries "; Kokkos Kernels ${KokkosKernels_VERSION}")
  endif()
  configure_file(sweep/build.hpp.in sweep/build.hpp.in @ONLY)
  file(GENERATE OUTPUT ${generated}/build.hpp INPUT ${generated}/build.hpp.in
    CONDITION $<COMPILE_LANGUAGE:CXX>)
  # Each build asks again, since a commit configures nothing.
  set(write_commit ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${generated}/commit.cpp
    -P ${CMAKE_CURRENT_SOURCE_DIR}/sweep/commit.cmake)
  execute_process(COMMAND ${write_commit})
  add_custom_target(kmuon_commit COMMAND ${write_commit} BYPRODUCTS ${generated}/commit.cpp)
  add_dependencies(kmuon_sweep_library kmuon_commit)
  set_source_files_properties(${generated}/commit.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

  add_executable(kmuon_sweep sweep/main.cpp)
  target_link_libraries(kmuon_sweep PRIVATE kmuon::sweep)
endif()
