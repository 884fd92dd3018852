include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kmuon)

foreach(target kmuon kmuon_c kmuon_fortran kmuon_sweep_library)
  if(TARGET ${target})
    install(TARGETS ${target} EXPORT kmuon)
  endif()
endforeach()
foreach(target kmuon_cli kmuon_sweep)
  if(TARGET ${target})
    # So that it still finds a shared kmuon and a shared Kokkos after the install is moved.
    set_target_properties(${target} PROPERTIES
      INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR} INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${target})
  endif()
endforeach()
install(DIRECTORY include/kmuon TYPE INCLUDE)
install(DIRECTORY kernels DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/kmuon FILES_MATCHING PATTERN *.hpp)

install(EXPORT kmuon NAMESPACE kmuon:: FILE kmuon-targets.cmake DESTINATION ${package_folder})
configure_file(cmake/kmuon-config.cmake.in kmuon-config.cmake @ONLY)
write_basic_package_version_file(kmuon-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/kmuon-config.cmake ${PROJECT_BINARY_DIR}/kmuon-config-version.cmake
  DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/[.]git/" "^${PROJECT_SOURCE_DIR}/build")
  include(CPack)
endif()
