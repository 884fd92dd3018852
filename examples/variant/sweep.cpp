// kmuon's sweep, with all its flags, and with two more variants.
#include <kmuon/sweep.hpp>

#include "septic.hpp"
#include "warm_start.hpp"

int main(int argc, char** argv) {
  return kmuon::sweep(argc, argv,
                      {{"septic", {.variant = septic()}},
                       {"warm-start", {.variant = kmuon::Variant(WarmStart{})}}});
}
