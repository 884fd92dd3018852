// The algebra, and matrix functions on one rank, without MPI or the optimizer.
#pragma once

#include <kmuon/algebra.hpp>
#include <kmuon/functions/polar/qdwh.hpp>
#include <kmuon/plans/inverse_root.hpp>
#include <kmuon/plans/plan.hpp>
#include <kmuon/plans/residual.hpp>
