cases! {
    the_loader_and_a_tour_of_glibc: "gcc -O2 -Wl,-z,lazy", "tour.c", None, 99.9;
    signed_returns_and_landing_pads: "gcc -O2 -mbranch-protection=pac-ret+leaf+bti -Wl,-z,lazy", "tour.c", None, 99.9;
    signed_returns_with_no_cfi: "gcc -O2 -static -march=armv8.3-a -mbranch-protection=pac-ret+b-key -fomit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables", "tour.c", None, 99.9;
    static_glibc_interrupted_anywhere: "gcc -O2 -static -mbranch-protection=pac-ret", "tour.c", Some(13), 99.9;
    /// Its CFI is true only at calls.
    code_of_llvm_14: "clang -O2 -static", "tour.c", None, 99.9;
    /// The run is so short that the few instructions of `sigsetjmp` and `clone` count.
    static_musl: "musl-gcc -O2 -static", "tour.c", None, 99.5;
    /// Each switch has some 85 instructions in which only the `ucontext_t` holds the caller.
    fibers: "gcc -O2 -static-pie", "fiber.c", None, 97.0;
    /// Each landing has about 1,400 instructions in which libgcc overwrites its own frame.
    exceptions: "g++ -O2 -static-pie", "throw.cc", None, 95.5;
    the_assembly_of_openssl: "gcc -O2 -static -lcrypto", "ciphers.c", None, 99.9;
}
