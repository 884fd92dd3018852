# Debian's Kokkos for 64-bit ARM, unpacked in ARM_ROOT. Its own CMake files work only under /usr.
set(Kokkos_DEVICES SERIAL)
add_library(Kokkos::kokkos SHARED IMPORTED)
set_target_properties(Kokkos::kokkos PROPERTIES
  IMPORTED_LOCATION ${ARM_ROOT}/usr/lib/aarch64-linux-gnu/libtrilinos_kokkoscore.so
  INTERFACE_INCLUDE_DIRECTORIES ${ARM_ROOT}/usr/include/trilinos)
