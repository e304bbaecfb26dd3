import numpy as np
from onnx_models import one_operator

import niello


def test_a_large_result_gives_up_its_memory_only_when_no_view_of_it_is_left():
    model = niello.load(one_operator("Expand", {"x": np.zeros(1, np.float32)}, {"shape": [9, 2**20]}))

    def filled(value):
        return model.run({"x": np.float32([value])})["y"]

    view = filled(1)[3].T[5:]
    address, other = view.base.ctypes.data, filled(2)
    assert (view == 1).all()
    del view
    assert (again := filled(3)).ctypes.data == address
    assert (again == 3).all()
    assert (other == 2).all()
