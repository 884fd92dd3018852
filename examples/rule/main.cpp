// usage: [mpirun -n RANKS] own_rules
// Rules of one's own pull a matrix, which is cut into rows, toward a target.
#include <Kokkos_Random.hpp>
#include <cstdio>

#include <kmuon/kmuon.hpp>

#include "gram_mean.hpp"
#include "lion.hpp"
#include "muon_eq.hpp"
#include "shampoo.hpp"

namespace {

template <kmuon::UpdateRule Rule>
void train(const kmuon::Communicator& comm, const Rule& rule) {
  const Kokkos::DefaultExecutionSpace exec;
  const auto partition = kmuon::Partition::rows({16, 128});
  const kmuon::Shape own = partition.shard(comm.place()).shape;
  const Kokkos::View<float**> w("w", own[0], own[1]), dw("dw", own[0], own[1]),
      target("target", own[0], own[1]);
  Kokkos::fill_random(target, Kokkos::Random_XorShift64_Pool<>(1 + comm.rank()), -1.0F, 1.0F);

  kmuon::Engine engine(exec);
  kmuon::Optimizer optimizer(exec, comm);
  const kmuon::Group<Rule> group = optimizer.add_group(rule);
  optimizer.add(group, "w", w, dw, partition);

  double distance = 0;
  while (optimizer.steps() < 300) {
    engine.assign(kmuon::general(dw), kmuon::general(w) - kmuon::general(target));
    distance = optimizer.step().gradient_norm;
    optimizer.settings(group).lr *= 0.98;
  }
  if (comm.rank() == 0) std::printf("%s: distance %.2f\n", Rule::name, distance);
}

}  // namespace

int main(int argc, char** argv) {
  const kmuon::World world;
  const Kokkos::ScopeGuard kokkos(argc, argv);
  train(world.communicator(), Lion{.lr = 0.05});
  train(world.communicator(), GramMean{.lr = 1});
  train(world.communicator(), Shampoo{.lr = 0.2});
  train(world.communicator(), MuonEq{.lr = 0.3, .momentum = 0.5});  // or Dion2
}
