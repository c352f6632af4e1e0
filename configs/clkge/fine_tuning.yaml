# The last model, trained on the new facts with nothing to hold the old ones.
transfer: {old: false, new: false, network: false}
retention: {entities: 0, relations: 0, energy: 0, rebalance: false, old_rivals: 1}
memory: {optimizer: false}
