def knn(*arguments):
    raise NotImplementedError


def knn_level(*arguments):
    raise NotImplementedError


def ball_query(*arguments):
    raise NotImplementedError


