// The names that the manual's C++ snippets use without declaring them.
#pragma once

#include <kmuon/kmuon.hpp>

using Exec = Kokkos::DefaultExecutionSpace;

extern Exec exec;
extern int argc;
extern char** argv;
extern Kokkos::View<float**> W, dW, G, O, A, X, whole, shard, exp_avg, exp_avg_sq;
extern Kokkos::View<float**> dy_view, t_view;
extern Kokkos::View<float**> x_view, y_view, r_view, z_view;
extern Kokkos::View<float*> b, db, weights, gradients;
extern Kokkos::View<float*> my_weights, my_gradients, all_weights, all_gradients;
extern kmuon::Communicator comm;
extern kmuon::Optimizer<Exec> opt;
extern kmuon::Group<kmuon::Muon> hidden;
extern kmuon::Group<kmuon::AdamW> rest;
extern kmuon::Parameter p;
extern std::vector<kmuon::FlatEntry> entries;
extern kmuon::Index n, step, buffer_size;
extern double samples;

void backward();
double schedule(kmuon::Index step);
kmuon::Variant septic();
