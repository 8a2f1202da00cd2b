from sparsearr.compat._aliases import stand_in

stand_in(__name__)
