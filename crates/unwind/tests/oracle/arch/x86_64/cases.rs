cases! {
    the_loader_and_a_tour_of_glibc: "gcc -O2 -Wl,-z,lazy", "tour.c", None, 99.9;
    static_glibc_interrupted_anywhere: "gcc -O2 -static", "tour.c", Some(13), 99.9;
    /// The run is so short that the few instructions of `sigsetjmp` and `clone` count.
    static_musl: "musl-gcc -O2 -static", "tour.c", None, 99.5;
    /// Each switch has 17 instructions with no caller.
    fibers: "gcc -O2 -static-pie", "fiber.c", None, 99.5;
    /// Each landing has about 400 instructions in which libgcc overwrites its own frame.
    exceptions: "g++ -O2 -static-pie", "throw.cc", None, 98.5;
    the_assembly_of_openssl: "gcc -O2 -static -lcrypto", "ciphers.c", None, 99.9;
}
