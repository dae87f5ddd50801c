"""Types of command-line arguments, for argparse."""

import argparse
import math

import tape


def positive(kind):
    def parse(text):
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a positive number")
        return value

    parse.__name__ = kind.__name__  # for argparse's message
    return parse


def whole_number(text):
    if (value := int(text)) < 0:
        raise argparse.ArgumentTypeError(f"{text} is negative")
    return value


def device(name):
    try:
        with tape.device(name) as found:
            return found
    except tape.TapeError as error:
        raise argparse.ArgumentTypeError(". ".join(filter(None, error.args))) from None
