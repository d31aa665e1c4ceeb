"""What the back ends share: writing LLVM text, and having LLVM's code generator turn it into a machine's."""
