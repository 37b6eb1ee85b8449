def short(case, output):
    return len(output) < 100
