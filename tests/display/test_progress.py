import sys
import threading
import types

from zarr.display import progress


def test_in_a_notebook_one_output_appears_during_the_first_task_and_is_replaced(monkeypatch):
    shown, updates, appeared = [], [], threading.Event()

    def display(bundle, raw, display_id):
        shown.append(bundle)
        appeared.set()
        return types.SimpleNamespace(update=lambda bundle, raw: updates.append(bundle))

    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    monkeypatch.setattr(sys, "stderr", type("OutStream", (), {"__module__": "ipykernel.iostream"})())
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0.01)
    with progress.Progress(10, "copy") as bar:
        assert appeared.wait(20)
        bar.advance(10)
    assert ['<progress value="0" max="10">' in bundle["text/html"] for bundle in shown] == [True]
    assert updates[-1]["text/plain"].startswith("copy: 100%")
