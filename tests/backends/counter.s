# A guest that counts its boots on its disk once, and then ticks of its clock in memory for ever.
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
    sti
tick:
    hlt
    incl 0x9000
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
