// Faults that the debug guest must catch. usage: modprobe faulty fault=NAME

#include <linux/delay.h>
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/stop_machine.h>

static char *fault = "";
module_param(fault, charp, 0);

static DEFINE_MUTEX(first);
static DEFINE_MUTEX(second);
static struct hrtimer timer;

static void take_in_order(struct mutex *outer, struct mutex *inner) {
    mutex_lock(outer);
    mutex_lock(inner);
    mutex_unlock(inner);
    mutex_unlock(outer);
}

// A timer's hook runs where a sample's does. Nobody holds the mutex, so only a check can object.
static enum hrtimer_restart sleep_in_hook(struct hrtimer *unused) {
    mutex_lock(&first);
    mutex_unlock(&first);
    return HRTIMER_NORESTART;
}

static int spin(void *unused) {
    for (;;)
        cpu_relax();
    return 0;
}

static int __init commit_fault(void) {
    if (!strcmp(fault, "sleep")) {
        hrtimer_setup(&timer, sleep_in_hook, CLOCK_MONOTONIC, HRTIMER_MODE_REL_HARD);
        hrtimer_start(&timer, 0, HRTIMER_MODE_REL_HARD);
        msleep(100);
    } else if (!strcmp(fault, "order")) {
        take_in_order(&first, &second);
        take_in_order(&second, &first);
    } else if (!strcmp(fault, "freed")) {
        char *block = kmalloc(8, GFP_KERNEL), *volatile stale = block;
        kfree(block);
        pr_info("%d\n", READ_ONCE(*stale));
    } else if (!strcmp(fault, "freeze")) {
        // With interrupts off on every CPU, no detector is left to speak.
        stop_machine(spin, NULL, cpu_online_mask);
    }
    return 0;
}

module_init(commit_fault);
MODULE_DESCRIPTION("Faults for the debug guest to catch");
MODULE_LICENSE("Dual MIT/GPL");
