/* Prints the exact weights after some steps of each built-in rule. */
#include <kmuon/kmuon.h>
#include <stdio.h>
#include <stdlib.h>

enum { rows = 24, cols = 40, size = rows * cols };

static void check(kmuon_status status) {
  if (status == KMUON_OK) return;
  fprintf(stderr, "%s\n", kmuon_last_error());
  exit(1);
}

static void train(const char* rule, const char* option) {
  float w[size] = {0}, dw[size];
  kmuon_optimizer* optimizer;
  int group;
  const kmuon_layout layout = {.rank = 2, .shape = {rows, cols}};
  check(kmuon_create(KMUON_HOST, &optimizer));
  check(kmuon_add_group(optimizer, rule, &group));
  if (option != NULL) check(kmuon_set(optimizer, group, option, 1));
  check(kmuon_add(optimizer, group, "w", w, dw, &layout, NULL));
  for (int step = 0; step < 12; ++step) {
    for (int i = 0; i < size; ++i) dw[i] = (float)(rand() % 2001 - 1000) / 999;
    check(kmuon_step(optimizer, NULL));
  }
  kmuon_destroy(optimizer);
  for (int i = 0; i < size; ++i) printf("%s %a\n", option != NULL ? option : rule, w[i]);
}

int main(void) {
  check(kmuon_initialize());
  train("muon", NULL);
  train("muon", "normuon");
  train("adamw", NULL);
  train("soap", NULL);
  check(kmuon_finalize());
  return 0;
}
