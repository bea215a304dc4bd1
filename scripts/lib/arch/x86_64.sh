# shellcheck shell=bash disable=SC2034 # The scripts that source this use them.
# x86-64, as Debian and QEMU have it.

debian_arch=amd64
emulator_package=qemu-system-x86
machine_options=(-cpu max)
port_options=(-device 'isa-serial,chardev=console' -device 'isa-serial,chardev=out'
    -device 'isa-serial,chardev=errors' -device 'isa-serial,chardev=status')
# Bit 6 asks every CPU for its stack. Without a reliable TSC, an emulated guest reads the time by
# system call, where real machines use the vDSO.
boot_options='unknown_nmi_panic panic_print=64 tsc=reliable'
newest_boot_options=$boot_options
kernel_arch=x86
kernel_image=bzImage
