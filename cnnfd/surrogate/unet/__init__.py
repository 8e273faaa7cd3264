"""The C(NN)FD network. Nothing outside this folder imports torch."""
