// Matrices, named tensors, expressions, engines and tapes, without MPI or the optimizer.
#pragma once

#include <kmuon/kernels/engine.hpp>
#include <kmuon/tape/tape.hpp>
