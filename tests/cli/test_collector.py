"""The program must leave Python able to free what a long map no longer needs."""

import gc

import pytest

from geoocc import cli


def test_maps_are_made_with_the_usual_garbage_collector(monkeypatch):
    during = []
    monkeypatch.setattr("sys.argv", ["geoocc", "map", "results"])
    monkeypatch.setattr(cli, "execute", lambda _: during.append((gc.isenabled(), gc.get_threshold())) or 0)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    usual = gc.get_threshold()
    with pytest.raises(SystemExit):
        cli.main()
    assert during == [(True, usual)]
