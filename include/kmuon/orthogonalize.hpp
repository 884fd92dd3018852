// The algebra, and matrix functions on one rank, without MPI or the optimizer.
#pragma once

#include <kmuon/algebra.hpp>
#include <kmuon/ns/inverse_root.hpp>
#include <kmuon/ns/plan.hpp>
#include <kmuon/ns/residual.hpp>
