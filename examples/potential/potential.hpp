// An interatomic potential. Each atom sums radial functions over its neighbours, and the network
// of its species turns those into its energy. The forces are the energy's gradient.
#pragma once

#include "structures.hpp"

struct Layer {
  Array<double***> weight, weight_gradient;  // by species, output and input
  Array<double**> bias, bias_gradient;
  Array<double**> output;  // by atom
};

class Potential {
 public:
  /// For structures of so many clusters. It always starts from the same weights.
  explicit Potential(int clusters);

  /// Fills in the gradients of the loss on the energies and the forces.
  void backward(const Structures& s);
  /// The root mean square errors of the energy per atom, and of the forces.
  std::pair<double, double> errors(const Structures& s);

  std::vector<Layer> layers;
  Array<double**> embedding, embedding_gradient;  // by species, for a neighbour's radial functions
  Array<double**> readout, readout_gradient;      // by species
  Array<double*> radii;                           // of the radial functions' peaks
  Array<double> loss{"potential::loss"};

 private:
  void energy(const Structures& s);
  /// The same through both tapes, with its gradient by the positions and the loss's two parts.
  void forward(const Structures& s);

  kmuon::Engine<> engine_;
  kmuon::Tape<kmuon::Engine<>> by_weights_{engine_};
  kmuon::Tape<decltype(by_weights_)> by_positions_{by_weights_};
  Array<double**> offsets_, radial_, density_, slopes_;
  Array<double*> distances_, envelopes_, atom_energies_, energies_;
  Array<double> total_{"potential::total"}, energy_loss_{"potential::loss"},
      force_loss_{"potential::loss"};
};
