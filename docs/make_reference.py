"""Writes reference.md from the headers. With --check, it fails if that page is out of date.

A declaration in `kmuon` or `kmuon::axes` is listed if it has a `///` comment, or if it follows a
listed one without a blank line. A class shows its public members up to the comment `REST`, and the
functions of a base class in the same header.
"""

import argparse
import pathlib
import re
import subprocess
import sys
from collections.abc import Iterator

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

ROOT = pathlib.Path(__file__).parents[1]
PAGE = ROOT / "docs/reference.md"
REST = "// The rest is for kmuon itself."

SECTIONS = {
    "Errors": "core/error",
    "Basic types": "core/compat core/half core/scalar core/shape core/tensor core/names",
    "Optimizer": "optim/registry optim/optimizer optim/report optim/loss_scaling",
    "Memory": "core/memory",
    "Muon, AdamW and SOAP": "optim/rules/muon optim/adjust_lr optim/rules/adamw optim/rules/soap",
    "LibTorch": "libtorch libtorch/groups",
    "Matrix forms": "core/matrix_form",
    "Checkpoints": "optim/optimizer_state io/manifest",
    "Orthogonalize": "plans/plan distributed/orthogonalize plans/residual",
    "Options": "core/precision kernels/catalog functions/polar/options",
    "Schedules": "functions/polar/schedule",
    "Inverse roots": "plans/inverse_root functions/root/root_iteration",
    "Rules": "optim/rule functions/function functions/matrix_function functions/placement",
    "Variants": "functions/polar/variant functions/polar/variant_code functions/polar/qdwh sweep",
    "Engines": "kernels/engine kernels/team_engine algebra/engine_concept",
    "Matrices": "algebra/matrix algebra/expression algebra/reduction algebra/factorization",
    "Named tensors": "algebra/named_tensor algebra/tensor_expression",
    "Indices": "algebra/indices kernels/tensors/indices",
    "Gradients": "tape/tape",
    "Partitions": "partition/partition partition/shards distributed/gather",
    "Distribution": "distributed/distribution distributed/data_parallel",
    "Communicator": "comm/world comm/communicator comm/channel comm/agreement",
    "Transports": "comm/mpi comm/nccl comm/transport",
}

INTRODUCTION = """\
<!-- `./dev reference` writes this page from the headers. Edit their comments. -->
# C++ reference

All names are in the namespace `kmuon`, and those of named tensors in `kmuon::axes`.

| Header | Has |
|---|---|
| `<kmuon/kmuon.hpp>` | all but the sweep. It alone includes `mpi.h`. |
| `<kmuon/algebra.hpp>` | engines, matrices, named tensors and tapes |
| `<kmuon/orthogonalize.hpp>` | those, and the matrix functions on one rank |
| `<kmuon/optim/rule.hpp>` | what a rule needs |
| `<kmuon/ns/variant.hpp>` | what a variant needs |
| `<kmuon/sweep.hpp>` | the sweep |

- A type that this page does not declare, such as `ExecSpace` or `Weight`, is deduced.
- A *view* is a `Kokkos::View` of any layout, or a `TensorRef`. The execution space must reach it.
- Every rank must make a *collective* call, and all in the same order.
- A call *refuses* by throwing an `InvalidArgument`.
"""

DECORATIONS = r"\[\[nodiscard\]\] |KOKKOS_\w*FUNCTION |__attribute__\(\(noinline\)\) "
PLUMBING = r"\b(fields\(|operator==|friend |detail::)|= (default|delete);|^using "
CLASSES = ("class_specifier", "struct_specifier")


def text(node: Node) -> str:
    return (node.text or b"").decode()


def parse(name: str) -> Node:
    folder = ROOT if name.startswith("kernels/") else ROOT / "include/kmuon"
    source = re.sub(DECORATIONS, "", (folder / f"{name}.hpp").read_text())
    source = re.sub(r"KMUON_ANY_EXECUTOR_TEMPLATE\((.*)\)", r"template <\1>", source)
    source = re.sub(r"(?m)^KMUON_FOR_DEFAULT_SPACES.*", "", source)
    return Parser(Language(tree_sitter_cpp.language())).parse(source.encode()).root_node


def items(scope: Node, with_detail: bool = False) -> Iterator[Node]:
    """Comments and declarations, through namespaces and the first branch of an #if."""
    for node in scope.named_children:
        if node.type == "namespace_definition":
            if with_detail or "detail" not in text(node.named_children[0]):
                yield from items(node.named_children[-1], with_detail)
        elif node.type == "preproc_ifdef":
            yield from items(node, with_detail)
        elif node.type != "identifier" and not node.type.startswith("preproc"):
            yield node


def declared(node: Node) -> Node:
    """Without its template head."""
    return node.named_children[-1] if node.type == "template_declaration" else node


def up_to(node: Node, part: Node) -> str:
    return (node.text or b"")[: part.start_byte - node.start_byte].decode().rstrip()


def signature(node: Node) -> str:
    """A function without its body, and without a template head whose arguments are all deduced."""
    inner = declared(node)
    ends = [n for n in inner.children if n.type in ("field_initializer_list", "compound_statement")]
    own = (up_to(inner, ends[0]) if ends else text(inner).rstrip(";")) + ";"
    if inner == node:
        return own
    arguments = own[own.index("(") :]
    names = re.findall(r"(\w+)\s*[,>]", text(node.named_children[0]))
    is_deduced = all(re.search(rf"\b{name}\b", arguments) for name in names)
    return own if is_deduced else f"template {text(node.named_children[0])}\n{own}"


def members(body: Node, root: Node, is_public: bool, only_functions: bool = False) -> list[str]:
    lines: list[str] = []
    comments: list[str] = []
    last_row = body.start_point.row
    for node in items(body):
        if text(node) == REST:
            break
        if node.type == "access_specifier":
            is_public = text(node) == "public"
        elif text(node).startswith("///<") and node.start_point.row == last_row:
            lines[-1] += "  " + text(node)
        elif node.type == "comment":
            comments += [text(node)] if text(node).startswith("///") else []
        else:
            line = synopsis(node, root)
            is_wanted = "(" in line or not only_functions
            if is_public and is_wanted and (comments or not re.search(PLUMBING, line)):
                is_apart = bool(lines) and node.start_point.row - len(comments) > last_row + 1
                lines += [""] * is_apart + [*comments, line]
                last_row = node.end_point.row
            comments = []
    return lines


def synopsis(node: Node, root: Node) -> str:
    inner = declared(node)
    if inner.type == "field_declaration" and inner.named_children[0].type in CLASSES:
        node = inner = inner.named_children[0]
    if inner.type in CLASSES and (body := inner.child_by_field_name("body")):
        lines = members(body, root, inner.type == "struct_specifier")
        head = up_to(node, body)
        if base := re.search(r" : (public )?detail::(\w+).*", head, re.DOTALL):
            head = head[: base.start()]
            for other in map(declared, items(root, with_detail=True)):
                if re.match(rf"struct {base[2]}\b", text(other)):
                    lines += members(other.named_children[-1], root, True, only_functions=True)
        opening = " {\n public:" if inner.type == "class_specifier" else " {"
        return "\n".join([head + opening, *lines, "};"])
    if inner.type == "concept_definition" and "detail::" in text(inner):
        return up_to(node, inner.named_children[1]) + " /* ... */;"
    is_function = inner.type == "function_definition" or (
        inner.type == "declaration" and inner != node
    )
    return signature(node) if is_function else text(node).rstrip(";") + ";"


def listed(name: str) -> Iterator[str]:
    root = parse(name)
    last_row = -2
    for node in items(root):
        follows = node.start_point.row <= last_row + 1
        if node.type == "comment" and text(node).startswith("///"):
            yield ("" if follows else "\n") + text(node)
        elif node.type != "comment" and follows:
            yield synopsis(node, root)
        else:
            continue
        last_row = node.end_point.row
    if last_row < 0:
        sys.exit(f"{name}.hpp has nothing to list")


def page() -> str:
    parts = [INTRODUCTION]
    for title, names in SECTIONS.items():
        code = "\n".join(line for name in names.split() for line in listed(name))
        code = re.sub(r" : std::uint8_t|inline ", "", code).replace("///<", "//")
        command = ["clang-format-19", f"--assume-filename={ROOT / 'reference.hpp'}"]
        code = subprocess.check_output(command, input=code.replace("///", "//").strip(), text=True)
        parts.append(f"## {title}\n\n```c++\n{code}\n```\n")
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev reference", description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit("docs/reference.md differs from the headers; run ./dev reference")


if __name__ == "__main__":
    main()
