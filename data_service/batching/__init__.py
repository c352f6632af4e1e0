"""How facts become batches, and how Ray Data streams those to the workers."""
