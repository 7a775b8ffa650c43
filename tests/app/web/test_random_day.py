"""300 pots go through the station's page while everything goes wrong, and none is saved under another's id."""

import random
import re
from collections import Counter
from contextlib import ExitStack

from phytoscan.app.web.station import open_station
from tests.app.web.belt import PHASES, Belt, read, skip_processing, until

POTS = [f"{number}" for number in range(100, 400)]
ABSENT = "999"  # It is on the list, and its pot never comes.
FAULTS = {"missed_trigger": 0.02, "late_frame": 0.02, "stray_trigger": 0.01, "unplugged_camera": 0.02}
FAULTS |= {"garbled_line": 0.005, "controller_reset": 0.002}
QUESTIONS = {
    "stray": r"(\S+) (?:has been read before|is not on the list)",
    "in booth": r"(\S+) is still in the booth",
    "to come": r"(\S+) has not reached the booth",
    "left": r"(\S+) has left the booth",
    "occupied": r"(A) pot stands in the booth",
}


class Day:
    """An operator who reads carelessly and may forget a pot in the booth, but who looks before naming one."""

    def __init__(self, page, belt, folder, stack):
        self.page, self.belt, self.folder, self.stack = page, belt, folder, stack
        self.rng, self.to_do, self.taken_off, self.seen = random.Random(1), POTS.copy(), set(), Counter()
        self.start()
        page.goto(self.station.url)
        # Painting the cards and the pictures would cost more than all the rest.
        page.set_viewport_size({"width": 640, "height": 360})
        page.add_style_tag(content="#history, #tiles, progress { display: none } input { caret-color: transparent }")

    def start(self):
        self.station = self.stack.enter_context(open_station(self.belt.rig, self.folder, plants=[*POTS, ABSENT]))

    def by_chance(self, name, chance):
        happens = self.rng.random() < chance
        self.seen[name] += happens
        return happens

    def load(self, count):
        for plant in [self.to_do.pop(0) for _ in range(min(count, len(self.to_do)))]:
            if self.by_chance("click elsewhere", 0.03):
                self.page.mouse.click(*self.rng.choice([(5, 355), (30, 30)]))
            self.belt.load(plant)
            read(self.page, plant, ["Enter"] * self.rng.choice([1, 1, 1, 2]))
            if self.by_chance("double read", 0.06):
                read(self.page, plant)
            if self.by_chance("stray read", 0.05):
                # An id of long ago, since the last scan may yet be withdrawn by Stop.
                old = [pot for pot in self.station.logbook.scanned_today() if int(pot) < int(plant) - 20]
                read(self.page, self.rng.choice(["x1", *sorted(old)[-1:]]))

    def settle(self):
        """Wait until the rig has nothing to do, or is paused, and the page knows it. Returns the page's question."""

        def resting():
            state = self.station.scanner.state()
            return self.belt.paused.is_set() or not (
                state["scanning"] or (state["queue"] and not state["queue"][0]["doubt"])
            )

        caught_up = "([token, version]) => !outbox.length && state.token === token && state.version >= version"
        self.page.wait_for_function(caught_up, arg=[self.station.token, 0], polling=25)
        until(resting)
        self.page.wait_for_function(caught_up, arg=[self.station.token, self.station.changes.version], polling=25)
        return self.page.evaluate("$('question').hidden ? null : [$('asked').textContent, state.question.choices]")

    def make_trouble(self):
        self.belt.pause_at = self.rng.choice(PHASES)
        self.load(self.rng.randint(1, 4))
        self.settle()
        if self.by_chance("restart", 0.3):
            self.stack.close()
            self.belt.pause_at = None
            self.load(self.rng.randint(0, 2))
            self.start()
        else:
            with self.page.expect_response("**/stop"):
                self.page.keyboard.press("Escape") if self.by_chance("Escape", 0.5) else self.page.click("#stop")
            self.belt.pause_at = None
            self.load(self.rng.randint(0, 2))

    def answer_all(self):
        while question := self.settle():
            label = self.answer(question[0], [choice["label"] for choice in question[1]])
            with self.page.expect_response("**/answer"):
                self.page.locator("#choices button").get_by_text(label, exact=True).dispatch_event("click")

    def answer(self, text, labels):
        kind, plant = next((kind, found[1]) for kind, form in QUESTIONS.items() if (found := re.search(form, text)))
        self.seen[kind] += 1
        belt = self.belt
        if kind == "stray":
            return "No pot goes with it"
        if kind == "occupied":
            if f"This is {belt.in_booth}" in labels:
                return f"This is {belt.in_booth}"
            belt.take_off(belt.in_booth)
            return "Another, and I have taken it off"
        if plant == ABSENT or self.by_chance("taken off", 0.25):
            self.taken_off.add(plant)
            if kind == "in booth" and self.by_chance("said to be off, and left in the booth", 0.4):
                return f"{plant} is taken off"
            belt.take_off(plant)
            if belt.waiting and f"This is {belt.waiting[0]}" in labels and self.by_chance("swapped", 0.5):
                belt.put_in_booth(belt.waiting[0])
                return f"This is {belt.in_booth}"
            return f"{plant} is taken off"
        if kind == "left":
            belt.put_in_booth(plant)
        # The answer that the page suggests is taken on trust, so it has to be the truth.
        return labels[0]

    def work(self):
        while self.to_do:
            if self.by_chance("trouble", 0.4):
                self.make_trouble()
            elif self.by_chance("read with no pot", 0.06):
                read(self.page, ABSENT)
            else:
                self.load(self.rng.randint(1, 6))
            self.answer_all()


def test_no_pot_is_ever_saved_under_anothers_id(page, tmp_path, monkeypatch):
    skip_processing(monkeypatch)
    belt = Belt(monkeypatch, faults=FAULTS)
    with ExitStack() as stack:
        day = Day(page, belt, tmp_path, stack)
        day.work()
    saved = belt.saved(tmp_path / "captures") + belt.saved(tmp_path / "set-aside")
    assert [(plant, pot) for plant, pot in saved if plant != pot] == []
    assert sorted([pot for _, pot in saved] + list(day.taken_off - {ABSENT})) == POTS
    assert all(day.seen.values()) and day.seen.keys() >= QUESTIONS.keys(), day.seen
    assert {fault for fault, _ in belt.scene.faults.struck} == FAULTS.keys()
