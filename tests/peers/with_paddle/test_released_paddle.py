import foveal.paddle
from public_names import check_released, names_in


def test_names_and_signatures():
    check_released("paddle.txt", names_in(foveal.paddle))
