/* The phytoscan rig controller: commands, light, camera trigger and the watch on the host. See README.md. */
#include <avr/interrupt.h>
#include <avr/sleep.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <util/atomic.h>
#include <util/delay_basic.h>

#include "link.h"
#include "motion.h"
#include "pins.h"

#define IDENTITY "phytoscan 1"
#define TICK_MS 10
#define PRESS_TICKS 3 /* The button must read as down this often in a row: motor wires put spikes on its line. */
#define MAX_ARGUMENTS 5
#define MAX_STEPS 1000000000L /* so that the difference of two positions fits */

static bool greeted;
static volatile bool pressed; /* kept until the next HELLO, so that a short press between two moves counts */
static volatile uint8_t held; /* ticks, up to PRESS_TICKS */
static volatile uint16_t silence_limit, silence; /* ticks */
static uint16_t triggers;

static void halt(enum state reason) {
    motion_stop(reason);
    PORTB &= ~LIGHT;
}

/* In an interrupt, so that the rig stops whatever the main loop is doing. */
ISR(TIMER0_COMPA_vect) {
    if (PINC & STOP_BUTTON) held = 0;
    else if (held < PRESS_TICKS) held++;
    if (held == PRESS_TICKS) pressed = true;
    if (pressed) halt(BUTTON);
    else if (silence < silence_limit) silence++;
    else halt(SILENT);
}

static bool within(int32_t value, int32_t low, int32_t high) { return low <= value && value <= high; }

/* Each command takes its arguments and returns the text of the reply. */

static const char *hello(const int32_t *argument) {
    if (!within(argument[0], 100, 60000) || !within(argument[1], 0, 3)) return "ERR RANGE";
    halt(STOPPED);
    ATOMIC_BLOCK(ATOMIC_RESTORESTATE) { silence_limit = argument[0] / TICK_MS; }
    motion_init(argument[1]);
    pressed = held == PRESS_TICKS;
    greeted = true;
    return "OK " IDENTITY;
}

static const char *status(const int32_t *argument) {
    static const char *const names[] = {"IDLE", "MOVING", "STOPPED", "SILENT", "BUTTON", "MISSED"};
    static char text[56];
    enum state state = motion_state(); /* First, so that the positions of a finished motion are final. */
    sprintf(text, "OK %s %ld %ld %d %d %d %u", names[state], motion_position(TABLE), motion_position(BELT),
            motion_sensor(TABLE), motion_sensor(BELT), !!(PORTB & LIGHT), triggers);
    return text;
}

static const char *start(enum axis axis, enum goal goal, int32_t travel, const int32_t *argument) {
    if (!within(argument[0], -MAX_STEPS, MAX_STEPS) || !within(argument[1], MIN_SPEED, MAX_SPEED) ||
        !within(argument[2], 1, 1000000) || !within(argument[3], goal != DISTANCE, MAX_STEPS) ||
        !within(argument[4], 0, MAX_STEPS))
        return "ERR RANGE";
    motion_start(&(struct motion){axis, goal, travel, argument[1], argument[2], argument[3], argument[4]});
    return "OK";
}

static const char *move(const int32_t *a) { return start(TABLE, DISTANCE, a[0] - motion_position(TABLE), a); }
static const char *home(const int32_t *a) { return start(TABLE, ORIGIN, a[0], a); }
static const char *feed(const int32_t *a) { return start(BELT, ARRIVAL, a[0], a); }
static const char *clear(const int32_t *a) { return start(BELT, CLEARANCE, a[0], a); }

static const char *zero(const int32_t *argument) {
    motion_zero();
    return "OK";
}

static const char *stop(const int32_t *argument) {
    halt(STOPPED);
    return "OK";
}

static const char *release(const int32_t *argument) {
    motion_release();
    return "OK";
}

static const char *light(const int32_t *argument) {
    if (!within(argument[0], 0, 1)) return "ERR RANGE";
    if (argument[0]) PORTB |= LIGHT;
    else PORTB &= ~LIGHT;
    return "OK";
}

static const char *trigger(const int32_t *argument) {
    if (!within(argument[0], 10, 10000)) return "ERR RANGE";
    PORTC |= TRIGGER;
    _delay_loop_2(argument[0] * (F_CPU / 4000000)); /* four cycles a round */
    PORTC &= ~TRIGGER;
    triggers++;
    return "OK";
}

enum { AT_REST = 1, UNPRESSED = 2 };

static const struct command {
    const char *name;
    const char *(*run)(const int32_t *);
    uint8_t arguments, needs;
} commands[] = {
    {"HELLO", hello, 2, 0},
    {"STATUS", status, 0, 0},
    {"STOP", stop, 0, 0},
    {"MOVE", move, 3, AT_REST | UNPRESSED},
    {"HOME", home, 4, AT_REST | UNPRESSED},
    {"FEED", feed, 5, AT_REST | UNPRESSED},
    {"CLEAR", clear, 4, AT_REST | UNPRESSED},
    {"ZERO", zero, 0, AT_REST},
    {"RELEASE", release, 0, AT_REST},
    {"LIGHT", light, 1, UNPRESSED},
    {"TRIGGER", trigger, 1, AT_REST | UNPRESSED},
};

static bool parse(const char *word, int32_t *value) {
    char *end;
    *value = strtol(word, &end, 10);
    return !*end;
}

/* Run the command `name`, whose arguments strtok has yet to give. */
static const char *execute(const char *name) {
    const struct command *command = commands;
    while (strcmp(command->name, name))
        if (++command == commands + sizeof commands / sizeof *commands) return "ERR COMMAND";
    /* The banner can be lost on the wire. This cannot: a restarted board obeys nothing until it is greeted. */
    if (!greeted && command->run != hello) return "ERR RESET";

    int32_t argument[MAX_ARGUMENTS] = {0};
    uint8_t count = 0;
    for (const char *word; (word = strtok(NULL, " "));)
        if (count == MAX_ARGUMENTS || !parse(word, &argument[count++])) return "ERR ARGUMENTS";
    if (count != command->arguments) return "ERR ARGUMENTS";
    if ((command->needs & AT_REST) && motion_state() == MOVING) return "ERR BUSY";
    if ((command->needs & UNPRESSED) && pressed) return "ERR BUTTON";
    return command->run(argument);
}

static void answer(char *line) {
    static int32_t last_number;
    static char reply[LINE_SIZE];
    int32_t number;
    const char *first = strtok(line, " "), *name = strtok(NULL, " ");
    if (!name || !parse(first, &number) || !within(number, 1, 65535)) {
        link_send("0 ERR NUMBER");
        return;
    }
    ATOMIC_BLOCK(ATOMIC_RESTORESTATE) { silence = 0; }
    /* The same number again means that the host missed the reply: repeat the reply and not the deed. */
    if (number != last_number || !strcmp(name, "HELLO")) sprintf(reply, "%ld %s", number, execute(name));
    last_number = number;
    link_send(reply);
}

static void sleep_until_interrupt(void) {
    cli();
    if (!link_pending()) {
        sleep_enable();
        sei(); /* takes effect after the next instruction, so no byte slips in before the sleep */
        sleep_cpu();
        sleep_disable();
    }
    sei();
}

int main(void) {
    motion_release();
    motion_init(0);
    DDRB |= LIGHT;
    DDRC |= TRIGGER;
    PORTC |= STOP_BUTTON;
    OCR0A = F_CPU / 1024 * TICK_MS / 1000 - 1;
    TCCR0A = _BV(WGM01);
    TCCR0B = _BV(CS02) | _BV(CS00);
    TIMSK0 = _BV(OCIE0A);
    link_init();
    sei();
    link_send("0 BOOT " IDENTITY);
    for (;;) {
        char *line;
        switch (link_read(&line)) {
        case LINE_GOOD: answer(line); break;
        case LINE_GARBLED: link_send("0 ERR CHECKSUM"); break;
        case LINE_NONE: sleep_until_interrupt(); break;
        }
    }
}
