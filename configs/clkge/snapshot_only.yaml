# From scratch on each snapshot's own facts.
memory: {weights: false}
