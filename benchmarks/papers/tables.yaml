# The papers' tables. A row is a recipe with some changes, and the paper's figures for each data
# set, in the order of `metrics`. A row without figures is ours alone.
diffutkg_main:
  title: DiffuTKG's Table 1, and its Table 2 on facts absent from training
  learner: diffutkg
  data: [ICEWS14, ICEWS18, ICEWS05-15]
  metrics: {MRR: test.mrr, Hits@1: test.hits@1, Hits@10: test.hits@10, Absent: test.absent_from_training.mrr}
  rows:
    paper:
      changes: {train.epochs: 6, train.schedule: hold_then_fall}
      published: &diffutkg
        ICEWS14: [.485, .364, .728, .252]
        ICEWS18: [.367, .257, .578, .189]
        ICEWS05-15: [.527, .404, .760, null]
    default: {recipe: default, published: *diffutkg}
    best: {recipe: best, published: *diffutkg}

diffutkg_ablations:
  title: DiffuTKG's Table 3
  learner: diffutkg
  data: [ICEWS14, ICEWS18, ICEWS05-15]
  metrics: {MRR: test.mrr}
  rows:
    the whole model:
      published: {ICEWS14: [.485], ICEWS18: [.367], ICEWS05-15: [.527]}
    without E_r:
      changes: {model.relations: false}
      published: {ICEWS14: [.318], ICEWS18: [.209], ICEWS05-15: [.357]}
    without E_Δt:
      changes: {model.intervals: false}
      published: {ICEWS14: [.327], ICEWS18: [.202], ICEWS05-15: [.344]}
    without the uncertainty loss:
      changes: {loss.uncertainty: 0}
      published: {ICEWS14: [.440], ICEWS18: [.346], ICEWS05-15: [.489]}
    reconstruction by MSE:
      changes: {loss.reconstruction: mse}
      published: {ICEWS14: [.399], ICEWS18: [.279], ICEWS05-15: [.468]}
    without diffusion:
      changes: {model.diffusion: false}

clkge_main:
  title: CLKGE's Tables 1 and 2, under LKGE's filter
  learner: clkge
  data: [ENTITY, RELATION, FACT, HYBRID]
  metrics: &lkge_filter
    MRR: test_lkge_filter.mrr
    Hits@1: test_lkge_filter.hits@1
    Hits@3: test_lkge_filter.hits@3
    Hits@10: test_lkge_filter.hits@10
  rows:
    paper:
      published: &clkge
        ENTITY: [.248, .144, .278, .436]
        RELATION: [.203, .115, .226, .379]
        FACT: [.223, .138, .245, .398]
        HYBRID: [.220, .134, .242, .389]
    default: {recipe: default, published: *clkge}

clkge_ablations:
  title: CLKGE's Tables 3, 4, 9 and 10, under LKGE's filter
  learner: clkge
  data: [ENTITY, RELATION]
  metrics: {MRR: test_lkge_filter.mrr}
  rows:
    the whole model:
      published: {ENTITY: [.248], RELATION: [.203]}
    without transfer:
      changes: &no_transfer {transfer.old: false, transfer.new: false, transfer.network: false}
      published: {ENTITY: [.236], RELATION: [.172]}
    without g:
      changes: {transfer.network: false}
      published: {ENTITY: [.211]}  # Beside .233 for the whole model, in that table.
    without the energy:
      changes: &no_energy {retention.energy: 0}
      published: {ENTITY: [.161], RELATION: [.137]}
    only transfer after the first snapshot:  # What Table 3 calls "w/o retention".
      changes: {memory.train_later: false}
      published: {ENTITY: [.161], RELATION: [.137]}
    Eq. 25 for the energy:
      changes: {retention.energy: 0, retention.entities: 0.1, retention.relations: 0.1}
      published: {ENTITY: [.234], RELATION: [.196]}
    an energy of rows, not of their drift:
      changes: {retention.drift: false}

clkge_scorers:
  title: CLKGE's Table 5, under LKGE's filter
  learner: clkge
  data: [ENTITY]
  metrics: *lkge_filter
  rows:
    ComplEx:
      published: {ENTITY: [.248, .144, .278, .436]}
    RotatE:
      changes:
        model.scorer: rotate
        # Distances must start near the margin, and they take longer to learn than a product does.
        <<: &distances {model.margin: 9, model.initial_scale: 0.3, loss.n3: 0, train.epochs: 20}
      published: {ENTITY: [.250, .145, .279, .439]}
    TransE:
      changes: {model.scorer: transe, <<: *distances}
      published: {ENTITY: [.245, .143, .274, .435]}

clkge_transfer:
  title: CLKGE's Figure 5, which draws bars and gives no numbers
  learner: clkge
  data: [ENTITY, RELATION, FACT, HYBRID]
  metrics: {Forward: forward_transfer, Backward: backward_transfer}
  rows:
    paper: {}
    without transfer: {changes: *no_transfer}
    without the energy: {changes: *no_energy}
    default: {recipe: default}
