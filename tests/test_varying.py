"""Sizes that note what a planner asks of them."""

import random

import pytest

from opgen.runtime.launch.varying import Answers, Varying


def planner(seed):
    """Arithmetic and branches in a random order. It gives the way that it took, and its numbers."""

    def plan(*sizes):
        draw, numbers, way = random.Random(seed), list(sizes), []
        for _ in range(12):
            left, right = draw.choice(numbers), draw.choice([*numbers, *(draw.randint(1, 40) for _ in range(4))])
            match draw.randrange(10):
                case 0:
                    way.append(left < right)
                case 1:
                    way.append(left == right)
                case 2:
                    way.append(max(left, 0).bit_length())
                case 3:
                    numbers.append(min(left, right))
                case 4:
                    numbers.append(-(-left // max(right, 1)))
                case 5:
                    numbers.append(left % max(right, 1))
                case step:
                    numbers.append([left + right, left - right, right - left, left * right][step - 6])
        return way, numbers

    return plan


@pytest.mark.parametrize("seed", range(100))
def test_a_call_that_passes_the_tests_would_have_got_the_same_plan(seed):
    plan, answers = planner(seed), Answers()
    way, numbers = plan(answers.varying(23), answers.varying(17))
    tests, served = compile(" and ".join(answers.tests()), "tests", "eval"), 0
    for sizes in ({"size_0": first, "size_1": second} for first in range(50) for second in (0, 1, 5, 16, 17, 18, 23)):
        if eval(tests, sizes):
            found = [eval(item.text, sizes) if isinstance(item, Varying) else item for item in numbers]
            assert (way, found) == plan(sizes["size_0"], sizes["size_1"])
            served += 1
    assert served
