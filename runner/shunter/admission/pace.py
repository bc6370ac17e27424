from shunter.admission.pacing import Pacer  # SHIM


class Pace(Pacer):
    lighten, give_way = Pacer.drop_input_if_over_budget, Pacer.yield_if_due
