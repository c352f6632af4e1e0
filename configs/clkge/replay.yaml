# Fine-tuning with a bounded buffer of earlier training facts.
transfer: {old: false, new: false, network: false}
retention: {entities: 0, relations: 0, energy: 0, rebalance: false, old_rivals: 1}
memory: {optimizer: false, replay: 10000}
