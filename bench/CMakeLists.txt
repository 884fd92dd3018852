add_library(kmuon_workloads OBJECT product.cpp workloads.cpp)
target_link_libraries(kmuon_workloads PUBLIC kmuon)
add_executable(kmuon_bench dry_run/dry_run.cpp main.cpp steps.cpp threads.cpp)
target_link_libraries(kmuon_bench PRIVATE kmuon_workloads benchmark::benchmark CLI11::CLI11)
add_executable(kmuon_scaling ranks.cpp)
target_link_libraries(kmuon_scaling PRIVATE kmuon_workloads)
add_executable(kmuon_saving saving.cpp)
target_link_libraries(kmuon_saving PRIVATE kmuon_workloads)
add_executable(kmuon_algebra algebra/cases.cpp algebra/main.cpp algebra/plain.cpp)
target_link_libraries(kmuon_algebra PRIVATE kmuon benchmark::benchmark)
set_source_files_properties(algebra/cases.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT CUDA IN_LIST Kokkos_DEVICES AND NOT CMAKE_CROSSCOMPILING)
  set_source_files_properties(algebra/plain.cpp PROPERTIES
    COMPILE_OPTIONS "-O3;-march=native;-ffp-contract=fast")
endif()
foreach(target kmuon_workloads kmuon_algebra kmuon_bench kmuon_saving kmuon_scaling)
  kmuon_strict(${target})
endforeach()

add_custom_target(bench COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE:kmuon_bench> USES_TERMINAL)

if(kmuon_has_SWEEP)
  add_library(kmuon_sweep_library STATIC sweep/cases.cpp sweep/inputs.cpp sweep/sweep.cpp
    sweep/trial.cpp $<TARGET_OBJECTS:kmuon_workloads>)
  add_library(kmuon::sweep ALIAS kmuon_sweep_library)
  set_target_properties(kmuon_sweep_library PROPERTIES OUTPUT_NAME kmuon_sweep EXPORT_NAME sweep)
  target_link_libraries(kmuon_sweep_library PUBLIC kmuon
    PRIVATE benchmark::benchmark LAPACK::LAPACK $<BUILD_INTERFACE:CLI11::CLI11>)
  target_compile_definitions(kmuon_sweep_library PRIVATE KMUON_VERSION="${PROJECT_VERSION}"
    KMUON_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
  kmuon_strict(kmuon_sweep_library)
  add_executable(kmuon_sweep sweep/main.cpp)
  target_link_libraries(kmuon_sweep PRIVATE kmuon::sweep)
endif()
