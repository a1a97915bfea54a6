# A guest that counts its boots on its disk once, and then ticks of its clock in memory.
# It powers off when its ACPI button or a key is pressed.
    .code16
    xor %ax, %ax
    mov %ax, %ds
    mov %ax, %es
    mov $0x02, %ah          # read
    call second_sector
    incl 0x8000
    mov $0x03, %ah          # write
    call second_sector
    movl $0, 0x9000
    mov $0x602, %dx         # PM1 enable, where SeaBIOS puts it
    mov $0x100, %ax         # the power button
    out %ax, %dx
    sti
tick:
    hlt
    incl 0x9000
    mov $0x01, %ah          # is there a key?
    int $0x16
    jnz power_off
    mov $0x600, %dx         # PM1 status
    in %dx, %ax
    test $0x100, %ax
    jz tick
power_off:
    mov $0x604, %dx         # PM1 control
    mov $0x2000, %ax
    out %ax, %dx
    jmp tick

second_sector:
    mov $1, %al
    mov $2, %cx
    mov $0x80, %dx
    mov $0x8000, %bx
    int $0x13
    ret

    .org 510
    .word 0xaa55
