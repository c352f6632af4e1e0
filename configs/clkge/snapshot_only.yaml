# From scratch on each snapshot's own facts.
transfer: {old: false, new: false, network: false}
retention: {energy: 0}
memory: {weights: false}
