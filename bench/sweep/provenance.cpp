#include "provenance.hpp"

#include "../product.hpp"
#include "build.hpp"
#include "host_blas.hpp"
#include "native.hpp"

namespace kmuon::bench {

Facts facts_of(const std::string& machine) {
  std::vector<std::string> runnable;
  for (const Precision precision : all_precisions) {
    for (const EngineKind engine : engines_for(precision))
      runnable.push_back(detail::concat(name_of(engine), '/', name_of(precision)));
    if (has_native(precision)) runnable.push_back(detail::concat("native/", name_of(precision)));
  }
  std::string libraries = native_library();
  if (libraries != HostBlas::version()) libraries += "; " + HostBlas::version();
  return {{"machine", machine},
          {"hardware", detail::processor_name()},
          {"backend", Exec::name()},
          {"threads", std::to_string(Exec{}.concurrency())},
          {"kmuon", build::version},
          {"commit", build::commit()},
          {"compiler", build::compiler},
          {"flags", build::flags},
          {"kokkos", detail::kokkos_release()},
          {"libraries", libraries + build::libraries},
          {"engines", detail::joined(runnable, ",")}};
}

}  // namespace kmuon::bench
