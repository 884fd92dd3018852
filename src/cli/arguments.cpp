#include "arguments.hpp"

#include "flags.hpp"
#include "tensors.hpp"

namespace kmuon::cli {
namespace {

struct ScheduleFlags {
  std::optional<std::string> name;
  std::vector<Coefficients> entries;
  std::optional<double> safety;
};

void add_safety_flag(const Flags& flags, std::optional<double>& safety) {
  flags.each("--safety", "F",
             "Each step first divides by this, 1 to 2 [the named schedule's, or 1]",
             [&safety](const std::string& text) { safety = number<double>(text); });
}

void add_ns_flags(const Flags& flags, NewtonSchulz& ns, ScheduleFlags& given) {
  flags.heading("Newton-Schulz");
  flags.choice("--precision", ns.precision, "Format of the products");
  flags.choice("--algorithm", ns.algorithm, "Iteration");
  flags.choice("--engine", ns.engine, "Kernels");
  auto* const named =
      flags.each("--schedule", "NAME",
                 "Coefficients by name: " + detail::joined(Schedule::names()) + " [jordan]",
                 [&given](const std::string& text) { given.name = text; });
  add_safety_flag(flags, given.safety);
  flags.command->parse_complete_callback([&ns, &given] {
    require(!given.safety || given.name || !given.entries.empty(),
            "--safety needs --schedule or --coefficients");
    if (given.name) ns.schedule = Schedule::named(*given.name, given.safety);
    if (!given.entries.empty())
      ns.schedule = Schedule(given.entries).with_safety(given.safety.value_or(1));
  });
  const auto add_step = [&given](const std::string& text) {
    const auto abc = numbers<double>(text);
    require(abc.size() == 3, Quoted{text}, " has ", abc.size(), " numbers; expected A,B,C");
    given.entries.push_back({abc[0], abc[1], abc[2]});
  };
  flags.each("--coefficients", "A,B,C", "Your own, once per step; the last one repeats", add_step)
      ->take_all()
      ->excludes(named);
  flags.each("--steps", "N",
             "Newton-Schulz steps, 0 to 99 [the schedule's length, or 5 for one entry]",
             [&ns](const std::string& text) { ns.steps = number<int>(text); });
  flags.each("--runs", "N,N", "Steps per Gram matrix, adding up to --steps [auto]",
             [&ns](const std::string& text) {
               ns.runs = text == "auto" ? std::vector<int>{} : numbers<int>(text);
             });
  flags.scalar("--eps", ns.eps, "Least norm that a matrix is divided by");
  flags.optional("--tolerance", ns.tolerance,
                 "Stop at this residual; the defaults become polar-express, standard, 99 steps");
  flags.optional("--rcond", ns.rcond,
                 "Singular values up to X times the largest become 0, and the others 1");
  flags.choice("--scaling", ns.scaling, "Before the first step; aol is also its default schedule");
  flags.choice("--deflation", ns.deflation,
               "Treat the largest singular values apart, to save steps");
}

void add_form_flags(const Flags& flags, FormRules& forms) {
  flags.heading("Tensors");
  flags.each("--fold", "NAME",
             "How more than two axes become matrices: none, flatten, stack [flatten]",
             [&forms](const std::string& text) { forms.fold = parse<Fold>(text); });
  const auto by_glob = [&flags](const char* flag, const char* value, const std::string& help,
                                auto& all, auto read) {
    const auto add = [value, &all, read](const std::string& text) {
      const std::size_t equals = text.rfind('=');
      require(equals != std::string::npos, Quoted{text}, " has no =; expected GLOB=", value);
      all.emplace_back(text.substr(0, equals), read(text.substr(equals + 1)));
    };
    flags.each(flag, concat("GLOB=", value), help + "; may be repeated", add)->take_all();
  };
  by_glob("--split", "N", "Cut the outputs into N equal blocks, or into sizes A,B,...",
          forms.splits, numbers<Index>);
  by_glob("--split-repeats", "N", "The blocks recur N times, and a block's repeats are one matrix",
          forms.repeats, number<Index>);
  by_glob("--axes", "OUT:IN", "The output and the input axes of a matrix, as in 0:1,2", forms.axes,
          [](const std::string& text) {
            const std::size_t colon = text.find(':');
            require(colon != std::string::npos, Quoted{text},
                    " has no colon; expected OUT:IN, as in 0:1,2");
            return std::pair(numbers<int>(text.substr(0, colon)),
                             numbers<int>(text.substr(colon + 1)));
          });
  flags.command->add_flag("--complex", forms.complex,
                          "Work on C64 tensors too, which are otherwise copied");
  flags.globs("--transposed", forms.transposed, "Weights stored as [in, out], as in GPT-2");
}

CLI::Option* add_shard_flag(const Flags& flags, Sharding& sharding,
                            const char* fallback = "replicated") {
  const auto set = [&sharding](const std::string& text) {
    const std::size_t colon = text.find(':');
    sharding.kind = parse<PartitionKind>(text.substr(0, colon));
    require((sharding.kind == PartitionKind::units) == (colon != std::string::npos), Quoted{text},
            " is not a partition; units alone takes a count, as in units:8");
    if (colon != std::string::npos) sharding.units = number<Index>(text.substr(colon + 1));
    require(sharding.units >= 1, "there are ", sharding.units, " units; expected at least 1");
  };
  return flags.each(
      "--shard", "KIND",
      concat("What each rank holds: replicated, rows, cols, units:U of the first axis, flat, "
             "flat-buffer [",
             fallback, "]"),
      set);
}

void add_distribution_flags(const Flags& flags, Distribution& distribution) {
  flags.heading("Ranks");
  flags.choice("--strategy", distribution.strategy, "How ranks share Newton-Schulz");
  flags.scalar("--bucket-bytes", distribution.bucket_bytes, "What a rank collects for one round");
  flags.command->add_flag("--bf16-wire,!--no-bf16-wire", distribution.bf16_wire,
                          "Send fp32 shards as bf16");
  CostModel& costs = distribution.costs.emplace(detail::typical_costs(detail::processor_of<Exec>));
  flags.scalar("--rank-flops", costs.flops_per_second, "Cost model: a rank's flops a second");
  flags.scalar("--rank-bandwidth", costs.bytes_per_second, "Cost model: its bytes a second");
  flags.scalar("--rank-latency", costs.latency_seconds, "Cost model: a message's seconds");
}

void add_mpi_flags(const Flags& flags, MpiOptions& mpi) {
  flags.scalar("--deadline", mpi.deadline_seconds,
               "Seconds to wait for other ranks, from their start on");
  flags.command->add_flag("--device-aware-mpi", mpi.device_aware, "Hand device memory to MPI");
}

void add_role_flags(const Flags& flags, RoleRules& rules) {
  flags.heading("Tensors");
  flags.globs("--adamw", rules.adamw, "Matrices that use AdamW");
  flags.globs("--soap", rules.soap, "Matrices that use SOAP, unless --adamw names them");
  add_form_flags(flags, rules.forms);
  add_shard_flag(flags, rules.sharding);
}

template <class Command>
auto for_first_rank(Command command) {
  return [command](const Communicator& comm) {
    Result result;
    on_first_rank(comm, [&] { result = command(); });
    return result;
  };
}

void add_orthogonalize_flags(const Flags& flags, OrthogonalizeCall& call) {
  flags.command->add_option("IN", call.input, "A safetensors file")->required();
  flags.command->add_option("OUT", call.output, "Where to write the result")->required();
  flags.globs("--only", call.only, "Replace only these tensors");
  const auto set_dtype = [&call](const std::string& text) {
    // Files and PyTorch have their own names for the same types.
    static const std::map<std::string, std::string> aliases{
        {"bfloat16", "bf16"}, {"f16", "fp16"}, {"float16", "fp16"}, {"f32", "fp32"},
        {"float32", "fp32"},  {"f64", "fp64"}, {"float64", "fp64"}};
    const std::string name = CLI::detail::to_lower(text);
    const std::string own = aliases.contains(name) ? aliases.at(name) : name;
    const std::array real = {"bf16", "fp16", "fp32", "fp64"};
    require(std::ranges::count(real, own) > 0, "unknown scalar type ", Quoted{own},
            "; expected one of ", detail::joined(real));
    call.out_dtype = parse<ScalarType>(own);
  };
  flags.each("--out-dtype", "TYPE",
             "Type of the replaced real tensors: bf16, fp16, fp32, fp64 [their own]", set_dtype);
}

void add_state_flags(const Flags& flags, RuleSettings& settings) {
  Muon& muon = std::get<Muon>(settings);
  AdamW& adamw = std::get<AdamW>(settings);
  flags.heading("State, which cannot change on --resume");
  flags.command->add_flag("--amsgrad", adamw.amsgrad,
                          "AdamW divides by the largest second moment so far");
  flags.command->add_flag("--normuon", muon.normuon,
                          "Even out the outputs of Muon's update by their running mean squares");
  flags.command->add_flag("--hyperball", muon.hyperball,
                          "Keep the norm of each of Muon's matrices, in place of weight decay");
  flags.command->add_flag_callback(
      "--no-master-weights", [&] { muon.master_weights = adamw.master_weights = false; },
      "16-bit weights get no fp32 master, and state of their own type, except under SOAP");
  Soap& soap = std::get<Soap>(settings);
  flags.scalar("--soap-max-precond-dim", soap.max_precond_dim, "SOAP rotates no longer side");
  flags.command->add_flag("--soap-kl", soap.kl,
                          "KL-SOAP: whiten the other side in each Gram matrix");
  flags.heading("SOAP");
  flags.scalar("--soap-precondition-frequency", soap.precondition_frequency,
               "Steps between two refreshes of SOAP's bases");
  flags.command->add_flag("--soap-orthogonalize,!--no-soap-orthogonalize", soap.orthogonalize,
                          "SOAP-Muon: Newton-Schulz on SOAP's update, as the flags for that say");
}

// The flags have set Muon's.
void share_newton_schulz(RuleSettings& settings) {
  std::get<Soap>(settings).ns = std::get<Muon>(settings).ns;
}

void add_world_flag(const Flags& flags, int& world) {
  const auto set = [&world](const std::string& text) {
    constexpr int largest = 1 << 16;
    world = number<int>(text);
    require(world >= 1 && world <= largest, "it is ", world, "; expected 1 to ", largest);
  };
  flags.each("--world", "M", "The number of ranks", set)->required();
}

void add_step_flags(const Flags& flags, StepCall& call) {
  auto& [muon, adamw, soap] = call.settings;
  CLI::App& command = *flags.command;
  CLI::App& source = *command.add_option_group("Source")->require_option(1);
  source.add_option("--params", call.params, "The weights")->type_name("FILE");
  Flags{&source}.each("--resume", "DIR",
                      "Or a checkpoint, whose settings hold unless a flag overrides one",
                      [&call](const std::string& text) { call.resume = text; });
  flags.each("--checkpoint", "DIR", "Where to save the weights and the state after the last step",
             [&call](const std::string& text) { call.checkpoint = text; });
  command.add_option("--grads", call.grads, "Gradients, one file per step")
      ->type_name("FILE")
      ->required();
  command.add_option("--out", call.output, "Where to write the new weights")
      ->type_name("FILE")
      ->required();
  flags.optional("--clip", call.clip, "Largest 2-norm of all gradients together");
  flags.each("--loss-scale", "X",
             "Gradients are of the loss times a scale, which starts here and adapts [none]",
             [&call](const std::string& text) {
               call.loss_scaling.reset();
               if (text != "none") call.loss_scaling = {number<double>(text)};
             });
  command.add_flag("--parameter-norms", call.parameter_norms,
                   "Report each tensor's norms in each step");
  flags.heading("Muon");
  flags.scalar("--lr", muon.lr, "Muon's learning rate");
  flags.scalar("--weight-decay", muon.weight_decay, "Muon's weight decay");
  flags.scalar("--momentum", muon.momentum, "Muon's momentum");
  command.add_flag("--nesterov,!--no-nesterov", muon.nesterov,
                   "Look ahead, or orthogonalize the momentum itself [on]");
  command.add_flag("--cautious-decay,!--no-cautious-decay", muon.cautious_decay,
                   "Muon decays only where the update and the weight have the same sign");
  flags.scalar("--normuon-beta2", muon.normuon_beta2, "NorMuon's decay rate");
  flags.choice("--adjust-lr", muon.adjust_lr, "How shape scales the rate");
  flags.heading("AdamW");
  flags.scalar("--adamw-lr", adamw.lr, "AdamW's learning rate");
  flags.scalar("--adamw-weight-decay", adamw.weight_decay, "AdamW's weight decay");
  flags.scalar("--adamw-beta1", adamw.beta1, "AdamW's first decay rate");
  flags.scalar("--adamw-beta2", adamw.beta2, "AdamW's second decay rate");
  flags.scalar("--adamw-eps", adamw.eps, "AdamW's epsilon");
  flags.heading("SOAP");
  flags.scalar("--soap-lr", soap.lr, "SOAP's learning rate");
  flags.scalar("--soap-weight-decay", soap.weight_decay, "SOAP's weight decay");
  flags.scalar("--soap-beta1", soap.beta1, "SOAP's first decay rate");
  flags.scalar("--soap-beta2", soap.beta2, "SOAP's second decay rate");
  flags.scalar("--soap-eps", soap.eps, "SOAP's epsilon");
  flags.optional("--soap-shampoo-beta", soap.shampoo_beta,
                 "The decay rate of SOAP's Gram matrices, if it is not the second");
}

// `stepping` comes with its defaults, and leaves with the flags applied.
Invocation parse_over(std::span<char*> arguments, StepCall& stepping) {
  CLI::App app("Muon and Newton-Schulz orthogonalization on safetensors files.", "kmuon");
  app.set_version_flag("--version", KMUON_VERSION);
  app.require_subcommand(0, 1);
  Invocation invocation;
  constexpr const char* json_help = "Print one JSON object";
  app.add_flag("--json", invocation.json, json_help);
  std::string examples = "Examples:";
  const auto add_command = [&](const std::string& name, const char* summary, const char* example) {
    const std::string line = concat("\n  kmuon ", name, example);
    examples += line;
    CLI::App* const command = app.add_subcommand(name, summary)->footer("Example:" + line);
    command->add_flag("--json", invocation.json, json_help);
    return Flags{command};
  };

  ScheduleFlags schedule_flags;
  OrthogonalizeCall orthogonalizing;
  Flags flags =
      add_command("orthogonalize", "Orthogonalize each floating tensor of two or more axes",
                  " model.safetensors out.safetensors --only 'h.*.weight'");
  add_orthogonalize_flags(flags, orthogonalizing);
  add_ns_flags(flags, orthogonalizing.ns, schedule_flags);
  add_form_flags(flags, orthogonalizing.forms);
  add_shard_flag(flags, orthogonalizing.sharding);
  add_distribution_flags(flags, orthogonalizing.distribution);
  add_mpi_flags(flags, invocation.mpi);
  flags.command->callback(
      [&] { invocation.run = std::bind_front(orthogonalize, orthogonalizing); });

  flags = add_command("step", "Take one optimizer step per gradient file",
                      " --params p.safetensors --grads g0.safetensors g1.safetensors --out "
                      "new.safetensors --lr 0.02");
  add_step_flags(flags, stepping);
  add_state_flags(flags, stepping.settings);
  add_ns_flags(flags, std::get<Muon>(stepping.settings).ns, schedule_flags);
  add_role_flags(flags, stepping.rules);
  add_distribution_flags(flags, stepping.distribution);
  add_mpi_flags(flags, invocation.mpi);
  flags.command->callback([&] {
    share_newton_schulz(stepping.settings);
    invocation.run = std::bind_front(step, stepping);
  });

  PlanCall planning;
  flags = add_command("plan", "Show how a step would be shared out over any number of ranks",
                      " model.safetensors --world 64 --shard rows --adamw 'wte*'");
  flags.command
      ->add_option("PARAMS", planning.params,
                   "A safetensors file, or a model's folder or index; only headers are read")
      ->required();
  add_world_flag(flags, planning.world);
  flags.command->add_option("--rank", planning.rank, "Count what this rank sends")->type_name("R");
  add_ns_flags(flags, std::get<Muon>(planning.settings).ns, schedule_flags);
  add_state_flags(flags, planning.settings);
  add_role_flags(flags, planning.rules);
  add_distribution_flags(flags, planning.distribution);
  flags.command->callback([&] {
    share_newton_schulz(planning.settings);
    invocation.run = for_first_rank(std::bind_front(plan, planning));
  });

  ReshardCall resharding;
  Sharding sharding;
  flags = add_command("reshard", "Rewrite a checkpoint for another number of ranks, without MPI",
                      " run/ck run/ck-64 --world 64 --shard rows");
  flags.command->add_option("DIR", resharding.input, "A checkpoint")->required();
  flags.command->add_option("NEW_DIR", resharding.output, "Where to write the new one; may be DIR")
      ->required();
  add_world_flag(flags, resharding.world);
  const CLI::Option* const shard = add_shard_flag(flags, sharding, "as each tensor was saved");
  flags.command->callback([&] {
    if (*shard) resharding.sharding = sharding;
    invocation.run = for_first_rank(std::bind_front(reshard, resharding));
  });

  ScheduleCall scheduling;
  flags =
      add_command("schedule", "Show a schedule's coefficients as they are applied, or generate one",
                  " --generate --steps 6 --lower 1e-4");
  flags.command->add_option("NAME", scheduling.name, detail::joined(Schedule::names()));
  auto* const generate =
      flags.command->add_flag("--generate", scheduling.generate, "In place of a name");
  flags.each("--steps", "N", "How many [the schedule's own number, or 5]",
             [&](const std::string& text) { scheduling.steps = number<int>(text); });
  flags
      .each("--lower", "L",
            "The least singular value to bring to 1, over the Frobenius norm [0.001]",
            [&](const std::string& text) { scheduling.lower = number<double>(text); })
      ->needs(generate);
  add_safety_flag(flags, scheduling.safety);
  flags.command->callback(
      [&] { invocation.run = for_first_rank(std::bind_front(schedule, scheduling)); });

  std::string path;
  bool verify = false;
  flags = add_command("inspect", "List what a file or a checkpoint holds", " model.safetensors");
  flags.command
      ->add_option("PATH", path, "A safetensors file, a model's folder or index, or a checkpoint")
      ->required();
  flags.command->add_flag("--verify", verify,
                          "Also read a checkpoint's data, against its checksums");
  flags.command->callback(
      [&] { invocation.run = for_first_rank(std::bind_front(inspect, path, verify)); });

  flags =
      add_command("info", "Show the build, and the engines that run on this machine", " --json");
  flags.command->callback([&] { invocation.run = for_first_rank(info); });
  app.footer(
      examples +
      "\n\nOMP_NUM_THREADS sets the threads. `kmuon COMMAND --help` lists a command's flags.");

  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::Success& help) {
    std::ostringstream text;
    app.exit(help, text);
    return {"--help", for_first_rank([shown = text.str()] { return Result{{}, shown}; }), {}};
  } catch (const CLI::ParseError& error) {
    throw InvalidArgument(concat(error.what(), "; see --help"));
  }
  require(bool(invocation.run),
          "expected a command: orthogonalize, step, plan, reshard, schedule, inspect or info; see "
          "--help");
  detail::require_deadline(invocation.mpi.deadline_seconds);
  invocation.command = app.get_subcommands().front()->get_name();
  return invocation;
}

}  // namespace

Invocation parse_arguments(std::span<char*> arguments) {
  StepCall stepping;
  stepping.over = [arguments](StepCall call) {
    parse_over(arguments, call);
    return call;
  };
  return parse_over(arguments, stepping);
}

}  // namespace kmuon::cli
