/* Runs the compiled firmware in simavr behind a pseudo-terminal, with a table, a belt and a logic analyser on its pins.
 *
 *     board controller.elf
 *
 * Prints `port NAME`, then `trigger BELT LIGHT` at each camera pulse. Obeys these lines on standard input, answering
 * each with `report` and a JSON object of what the pins have done:
 *
 *     home TURN START WIDTH      the home switch is covered for WIDTH steps from START, once in every TURN
 *     plants PITCH START WIDTH COUNT     likewise the plant sensor, for COUNT pots
 *     fast 0|1                   run ahead of the clock while a motor turns
 *     press MS                   hold the stop button down for this long on the chip's clock
 *     button 0|1, reset, report
 *     trace                      also list the cycle of every step since the last trace
 */
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <simavr/avr_extint.h>
#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#define CYCLES_PER_MS 16000
#define SLICE_MS 5
#define TRACE_SIZE 20000

typedef long long cycles;

static struct axis {
    int step_pin, dir_pin, sensor_pin;
    long position, pulses, period, start, width, count;
    bool forward, high;
    cycles rose, fell, turned;
} table = {.step_pin = 2, .dir_pin = 5, .sensor_pin = 1}, belt = {.step_pin = 3, .dir_pin = 6, .sensor_pin = 2};

static avr_t *avr;
static int terminal, openings;
static bool fast, button, light, disabled = true, uart_full;
static long triggers, pulses_unpowered, traced;
static cycles trace[TRACE_SIZE], last_step, last_byte, trigger_rose, trigger_width;
static cycles shortest_high = 1e9, shortest_low = 1e9, shortest_setup = 1e9, shortest_hold = 1e9;

static avr_irq_t *pin(char port, int bit) { return avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ(port), bit); }
static avr_irq_t *uart(int line) { return avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), line); }

static void note(cycles *shortest, cycles since) {
    if (since && (cycles)avr->cycle - since < *shortest) *shortest = avr->cycle - since;
}

static bool covered(const struct axis *axis) {
    if (!axis->period) return false;
    long along = axis->position - axis->start;
    if (axis->count && (along < 0 || along / axis->period >= axis->count)) return false;
    return (along % axis->period + axis->period) % axis->period < axis->width;
}

/* simavr drives an input to its pull-up at every write to the port, unless it is told what is wired outside. */
static void drive(char port, int mask, int value) {
    avr_ioport_external_t outside = {.name = port, .mask = mask, .value = value};
    avr_ioctl(avr, AVR_IOCTL_IOPORT_SET_EXTERNAL(port), &outside);
    for (int bit = 0; bit < 8; bit++)
        if (mask >> bit & 1) avr_raise_irq(pin(port, bit), value >> bit & 1);
}

static void drive_inputs(void) {
    drive('B', 1 << table.sensor_pin | 1 << belt.sensor_pin,
          !covered(&table) << table.sensor_pin | !covered(&belt) << belt.sensor_pin);
    drive('C', 1, !button);
}

static void on_step(avr_irq_t *irq, uint32_t level, void *which) {
    struct axis *axis = which;
    if (axis->high == !!level) return;
    axis->high = level;
    if (!level) {
        note(&shortest_high, axis->rose);
        axis->fell = avr->cycle;
        return;
    }
    note(&shortest_low, axis->fell);
    note(&shortest_setup, axis->turned);
    last_step = axis->rose = avr->cycle;
    if (traced < TRACE_SIZE) trace[traced++] = avr->cycle;
    axis->pulses++;
    if (disabled) pulses_unpowered++;
    else axis->position += axis->forward ? 1 : -1;
    drive_inputs();
}

static void on_direction(avr_irq_t *irq, uint32_t level, void *which) {
    struct axis *axis = which;
    if (axis->forward == !!level) return;
    axis->forward = level;
    note(&shortest_hold, axis->rose);
    axis->turned = avr->cycle;
}

static void on_trigger(avr_irq_t *irq, uint32_t level, void *unused) {
    if (level && !trigger_rose) {
        trigger_rose = avr->cycle;
        triggers++;
        printf("trigger %ld %d\n", belt.position, light);
    } else if (!level && trigger_rose) {
        trigger_width = avr->cycle - trigger_rose;
        trigger_rose = 0;
    }
}

static void on_level(avr_irq_t *irq, uint32_t level, void *flag) { *(bool *)flag = level; }
static void on_flow(avr_irq_t *irq, uint32_t level, void *full) { uart_full = full; }

static void on_byte(avr_irq_t *irq, uint32_t value, void *unused) {
    char byte = value;
    if (write(terminal, &byte, 1) == 1) last_byte = avr->cycle;
}

/* simavr would sleep in real time with the chip. The main loop keeps the pace instead. */
static void no_sleep(avr_t *unused, avr_cycle_count_t how_long) {}

static void reset(void) {
    uint32_t flags = 0;
    avr_reset(avr);
    avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &flags);
    /* The step pins double as INT0 and INT1, and while one is low simavr would look at it every cycle. */
    for (int line = 0; line < 2; line++) avr_extint_set_strict_lvl_trig(avr, line, 0);
    /* A reset clears the input register, and simavr passes on only changes of level. */
    drive('B', 1 << table.sensor_pin | 1 << belt.sensor_pin, 0);
    drive('C', 1, 0);
    drive_inputs();
    light = uart_full = false;
}

static void report(bool with_trace) {
    printf("report {\"ms\": %.3f, \"table\": %ld, \"table_pulses\": %ld, \"belt\": %ld, \"pulses_unpowered\": %ld, "
           "\"powered\": %d, \"light\": %d, \"triggers\": %ld, \"trigger_cycles\": %lld, \"still_ms\": %.3f, "
           "\"high_cycles\": %lld, \"low_cycles\": %lld, \"setup_cycles\": %lld, \"hold_cycles\": %lld, \"steps\": [",
           (double)avr->cycle / CYCLES_PER_MS, table.position, table.pulses, belt.position, pulses_unpowered, !disabled,
           light, triggers, trigger_width, (double)(avr->cycle - last_step) / CYCLES_PER_MS, shortest_high,
           shortest_low, shortest_setup, shortest_hold);
    for (long i = 0; with_trace && i < traced; i++) printf(i ? ", %lld" : "%lld", trace[i]);
    if (with_trace) traced = 0;
    printf("]}\n");
}

static avr_cycle_count_t let_go(avr_t *unused, avr_cycle_count_t when, void *nothing) {
    button = false;
    drive_inputs();
    return 0;
}

static void obey(const char *line) {
    int flag, ms;
    if (sscanf(line, "press %d", &ms) == 1) {
        button = true;
        avr_cycle_timer_register(avr, (avr_cycle_count_t)ms * CYCLES_PER_MS, let_go, NULL);
    }
    sscanf(line, "home %ld %ld %ld", &table.period, &table.start, &table.width);
    sscanf(line, "plants %ld %ld %ld %ld", &belt.period, &belt.start, &belt.width, &belt.count);
    if (sscanf(line, "fast %d", &flag) == 1) fast = flag;
    if (sscanf(line, "button %d", &flag) == 1) button = flag;
    if (!strcmp(line, "reset\n")) reset();
    drive_inputs();
    report(!strcmp(line, "trace\n"));
}

static void wire(void) {
    for (struct axis **axis = (struct axis *[]){&table, &belt, NULL}; *axis; axis++) {
        avr_irq_register_notify(pin('D', (*axis)->step_pin), on_step, *axis);
        avr_irq_register_notify(pin('D', (*axis)->dir_pin), on_direction, *axis);
    }
    avr_irq_register_notify(pin('B', 0), on_level, &disabled);
    avr_irq_register_notify(pin('B', 4), on_level, &light);
    avr_irq_register_notify(pin('C', 3), on_trigger, NULL);
    avr_irq_register_notify(uart(UART_IRQ_OUTPUT), on_byte, NULL);
    avr_irq_register_notify(uart(UART_IRQ_OUT_XOFF), on_flow, &uart_full);
    avr_irq_register_notify(uart(UART_IRQ_OUT_XON), on_flow, NULL);
}

static void open_terminal(void) {
    struct termios raw = {0};
    int host;
    cfmakeraw(&raw);
    if (openpty(&terminal, &host, NULL, &raw, NULL)) exit(1);
    fcntl(terminal, F_SETFL, O_NONBLOCK);
    /* The host's end stays open here too, or the terminal would report a hang-up at every poll. */
    openings = inotify_init1(IN_NONBLOCK);
    inotify_add_watch(openings, ttyname(host), IN_OPEN | IN_CLOSE);
    printf("port %s\n", ttyname(host));
}

/* Opening the port resets an Uno, and its bootloader delays the banner. */
static bool host_attached(void) {
    static int hosts;
    for (struct inotify_event event; read(openings, &event, sizeof event) > 0;) {
        if (event.mask & IN_CLOSE) hosts--;
        else if (event.mask & IN_OPEN && !hosts++) {
            usleep(100000);
            reset();
        }
    }
    return hosts > 0;
}

int main(int count, char **arguments) {
    static elf_firmware_t firmware;
    setvbuf(stdout, NULL, _IOLBF, 0);
    setvbuf(stdin, NULL, _IONBF, 0);
    if (count != 2 || elf_read_firmware(arguments[1], &firmware)) return 2;
    firmware.frequency = CYCLES_PER_MS * 1000;
    avr = avr_make_mcu_by_name("atmega328p");
    avr_init(avr);
    avr_load_firmware(avr, &firmware);
    avr->sleep = no_sleep;
    wire();
    reset();
    open_terminal();

    for (;;) {
        bool attached = host_attached();
        cycles began = avr->cycle;
        for (unsigned char byte; attached && !uart_full && read(terminal, &byte, 1) == 1; last_byte = began + 1)
            avr_raise_irq(uart(UART_IRQ_INPUT), byte);
        while ((cycles)avr->cycle < began + SLICE_MS * CYCLES_PER_MS) {
            int state = avr_run(avr);
            if (state == cpu_Done || state == cpu_Crashed) return 3;
        }
        bool hurry = last_byte > began || (fast && began - last_step < 40 * CYCLES_PER_MS);
        struct pollfd inputs[] = {{.fd = 0, .events = POLLIN}, {.fd = attached ? terminal : -1, .events = POLLIN}};
        poll(inputs, 2, hurry ? 0 : (avr->cycle - began) / CYCLES_PER_MS);
        if (inputs[0].revents) {
            char line[200];
            if (!fgets(line, sizeof line, stdin)) return 0;
            obey(line);
        }
    }
}
