def farthest_point_sample(*arguments):
    raise NotImplementedError


def grid_subsample(*arguments):
    raise NotImplementedError


