# shellcheck shell=bash disable=SC2034 # The scripts that source this use them.
# arm64, as Debian and QEMU have it.

debian_arch=arm64
emulator_package=qemu-system-arm
# Pointers are signed with a quick cipher, since the architecture's own is slow to emulate.
machine_options=(-machine 'virt,gic-version=3' -cpu 'max,pauth-impdef=on,sve=off,sme=off')
port_options=(-device 'pci-serial-4x,chardev1=console,chardev2=out,chardev3=errors,chardev4=status')
# Signing makes a guest half as fast, and the newest kernel alone does it.
boot_options=arm64.nopauth
newest_boot_options=
kernel_arch=arm64
kernel_image=Image
