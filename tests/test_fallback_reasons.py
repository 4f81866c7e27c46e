"""A call that falls back says why, and the README says which calls do."""

KERNEL = """
from opgen_runtime import Unsupported

def forward(target, self):
    if self.numel() > 1:
        raise Unsupported(f"it takes one element, and <not> {self.numel()}")
    return self * -1
"""


def test_the_registration_counts_each_reason_and_the_counter_keeps_its_two_keys(project, opgen):
    opgen("add-platform", "embedding", "-p", "cpu")
    opgen("new-op", "pair", "--formula", "2 * x, 2 * y", "-p", "cpu")
    project.write("specs/negative/cpu.py", KERNEL)
    spec = (
        "name: negative\nschema: aten::neg(Tensor self) -> Tensor\nformula: -self\nplatforms: {cpu: {kernel: custom}}"
    )
    project.write("specs/negative.yaml", spec)
    opgen("generate")
    script = """
        import torch
        from ops import embedding, negative, pair

        with embedding.register_a1("CPU", counter := {}) as registration:
            for dtype in (torch.float32, torch.float64):
                torch.embedding(torch.ones(2, 2, dtype=dtype), torch.tensor([1]))
        assert counter == {"n": 1, "fallback": 1}
        ((reason, calls),) = registration.fallbacks.items()
        assert "torch.float64 is not supported on cpu" in reason and calls == 1

        with pair.register_a1("CPU") as registration:
            torch.func.grad(lambda x: pair.pair(x, x)[0].sum())(torch.ones(2))
        assert ["torch.func" in reason for reason in registration.fallbacks] == [True]

        with negative.register_a1("CPU", counter := {}) as registration:
            for size in (2, *range(1, 500)):
                assert torch.ones(size).neg().sum() == -size
        assert registration.fallbacks["it takes one element, and <not> 2"] == 2
        assert sum(registration.fallbacks.values()) == counter["fallback"] == 499
        assert len(registration.fallbacks) < 200
    """
    project.simulate("cpu", script)
    assert r"- on cpu: it takes one element, and \<not\> self.numel()" in project.read(
        "generated/ops/negative/README.md"
    )
    assert "- a dtype that the table of platforms does not list" in project.read("generated/ops/embedding/README.md")
