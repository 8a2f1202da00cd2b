"""Vector intrinsics, written as LLVM instructions that every target can lower."""
