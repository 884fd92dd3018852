// The algebra, Newton–Schulz, partitions, communicators and the optimizer.
#pragma once

#include <kmuon/comm/nccl.hpp>
#include <kmuon/comm/world.hpp>
#include <kmuon/distributed/data_parallel.hpp>
#include <kmuon/distributed/gather.hpp>
#include <kmuon/distributed/orthogonalize.hpp>
#include <kmuon/optim/optimizer.hpp>
#include <kmuon/orthogonalize.hpp>
#include <kmuon/partition/shards.hpp>
