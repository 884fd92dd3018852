// What a variant of Newton–Schulz needs. docs/variants.md shows how to write one.
#pragma once

#include <kmuon/functions/matrix_function.hpp>
