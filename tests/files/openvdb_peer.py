"""OpenVDB's side of `test_vdb.py`. It runs on the system's Python, for which Debian builds the module.

`make FILE` writes some grids, and `probe FILE POINTS` prints what OpenVDB reads in a file.
"""

import json
import sys

import pyopenvdb as vdb


def make(path):
    ball = vdb.createLevelSetSphere(radius=13.0, center=(1, 2, -3), voxelSize=0.25, halfWidth=2)
    ball.name, ball["author"], ball["frame"], ball["wind"] = "ball", "Zoë", 7, (1.5, 2.0, 3.0)
    half = ball.deepCopy()
    half.name, half.saveFloatAsHalf = "half", True
    fog = vdb.FloatGrid(0.5)
    fog.fill((-140, -3, 0), (9, 130, 150), 2.0, True)
    fog.fill((4096, 0, 0), (8191, 4095, 4095), 3.0, False)
    fog.fill((20, 20, 20), (21, 21, 21), 4.0, False)
    fog.fill((22, 22, 22), (22, 22, 23), 5.0, False)
    fog.transform = vdb.createLinearTransform([[0, 2, 0, 0], [1, 0, 0, 0], [0, 1, 3, 0], [5, 6, 7, 1]])
    wind, flags = vdb.Vec3SGrid((0, 0, 1)), vdb.BoolGrid()
    wind.fill((-9, -9, -9), (9, 9, 30), (1, 2, 3))
    flags.fill((-9, -9, -9), (9, 9, 30), True)
    flags.fill((0, 0, 0), (2, 2, 2), False)
    wind.name = flags.name = "twin"
    instance = ball.copy()
    instance.name = "instance"
    vdb.write(path, [ball, half, fog, wind, flags, instance])


def probe(path, points):
    def described(grid):
        cells = [grid.getConstAccessor().probeValue(point) for point in json.loads(points)]
        return {
            "cells": cells,
            "count": grid.activeVoxelCount(),
            "world": grid.transform.indexToWorld((1, 2, 3)),
            "metadata": grid.metadata,
        }

    print(json.dumps([described(grid) for grid in vdb.readAll(path)[0]]))


{"make": make, "probe": probe}[sys.argv[1]](*sys.argv[2:])
