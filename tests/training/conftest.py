import os
import subprocess

import pytest

from tests.helpers import command


@pytest.fixture
def start():
    """Starts the command in the background. Whatever is still running is killed after the test."""
    started = []

    def launch(*arguments, through=(), **environment):
        words, pipes = [*through, *command(*arguments)], {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(words, text=True, env=os.environ | environment, **pipes))
        return started[-1]

    yield launch
    for process in started:
        with process:
            process.kill()
