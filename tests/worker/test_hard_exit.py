import subprocess
import sys
import textwrap

from shunter.core import hard_exit

PRELUDE = f"""
import ctypes, os, runpy, sys, time, types
hard_exit = types.SimpleNamespace(**runpy.run_path({hard_exit.__file__!r}))
def hold_the_gil(seconds):
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))
"""


def run(program):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
    return subprocess.run(command, capture_output=True, text=True, timeout=10)


def test_the_earliest_deadline_ends_a_process_that_holds_the_gil_and_names_the_culprit():
    ended = run("""
        hard_exit.arm("soon", time.monotonic() + 0.3)
        hard_exit.arm("late", time.monotonic() + 60)
        hard_exit.disarm("late")
        hold_the_gil(60)
    """)
    assert ended.returncode == 1 and "hold_the_gil" in ended.stderr


def test_a_deadline_that_was_moved_or_disarmed_does_not_fire():
    ended = run("""
        for owner in ("moved", "disarmed"):
            hard_exit.arm(owner, time.monotonic() + 0.5)
        hard_exit.arm("moved", time.monotonic() + 60)
        hard_exit.disarm("disarmed")
        hold_the_gil(0.7)
    """)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_forked_child_has_no_deadline_and_its_parent_keeps_its_own():
    ended = run("""
        hard_exit.arm("parent", time.monotonic() + 0.5)
        if os.fork() == 0:
            hard_exit.arm("child", time.monotonic() + 60)
            time.sleep(0.7)
            print("the child went on")
            sys.exit()
        hold_the_gil(60)
    """)
    assert (ended.returncode, ended.stdout) == (1, "the child went on\n")
