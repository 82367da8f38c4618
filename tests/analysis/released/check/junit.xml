<?xml version="1.0" encoding="utf-8"?>
<testsuites>
  <testsuite name="resumebench check" tests="16" failures="16" errors="0" skipped="0">
    <testcase classname="agent.py:graph" name="control [no gate]">
      <failure message="notify_reviewer (claim/review #1) fired 2 times, notify_reviewer (claim/review #2) fired 3 times">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash
  to see it  Start a run, and answer each question once.
             resumebench replay check c0r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="race: question 1 [no gate]">
      <failure message="notify_reviewer (claim/review #1) fired 3 times, notify_reviewer (claim/review #2) fired 4 times, refund (claim/pay #1) fired 2 times">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash
  to see it  Start a run, and answer each question once.
             resumebench replay check c0r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.

agent.py:17: raced: refund in node "claim/pay" fires 3 times instead of 2 when answers race
  to see it  Answer question 1 from 2 processes at once.
             resumebench replay check c1r0
  seen in    2 probes on sqlite
  remedy     Put the graph behind the gate: resumegate.gated(graph). --set gate=resumegate tries it.
  or         Send an idempotency key that is the same on every attempt, and name it with --key.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="race: question 2 [no gate]">
      <failure message="notify_reviewer (claim/review #1) fired 2 times, notify_reviewer (claim/review #2) fired 4 times, refund (claim/pay #1) fired 2 times">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash
  to see it  Start a run, and answer each question once.
             resumebench replay check c0r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.

agent.py:17: raced: refund in node "claim/pay" fires 3 times instead of 2 when answers race
  to see it  Answer question 1 from 2 processes at once.
             resumebench replay check c1r0
  seen in    2 probes on sqlite
  remedy     Put the graph behind the gate: resumegate.gated(graph). --set gate=resumegate tries it.
  or         Send an idempotency key that is the same on every attempt, and name it with --key.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="duplicate: late [no gate]">
      <failure message="notify_reviewer (claim/review #1) fired 2 times, notify_reviewer (claim/review #2) fired 4 times">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash
  to see it  Start a run, and answer each question once.
             resumebench replay check c0r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="duplicate: stray [no gate]">
      <failure message="notify_reviewer (claim/review #1) fired 5 times, notify_reviewer (claim/review #2) fired 3 times">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash
  to see it  Start a run, and answer each question once.
             resumebench replay check c0r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="kill: after refund [no gate]">
      <failure message="notify_reviewer (claim/review #1) fired 3 times, notify_reviewer (claim/review #2) fired 2 times, refund (claim/pay #1) fired 2 times: notify_reviewer was in flight, refund was in flight">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash
  to see it  Start a run, and answer each question once.
             resumebench replay check c0r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.

agent.py:17: crashed: refund in node "claim/pay" fires 3 times instead of 2 after a crash or a fault
  to see it  Kill the worker at "after refund", and go on with the run in another.
             resumebench replay check c5r0
  seen in    1 probe on sqlite
  remedy     Put the graph behind the gate: resumegate.gated(graph). --set gate=resumegate tries it. It holds such a run for an operator.
  or         Send an idempotency key that is the same on every attempt, and name it with --key.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="fault: raise_after_effect [no gate]">
      <failure message="notify_reviewer (claim/review #1) fired 3 times, notify_reviewer (claim/review #2) fired 2 times: notify_reviewer was in flight">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash
  to see it  Start a run, and answer each question once.
             resumebench replay check c0r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="fault: freeze_after_effect [no gate]">
      <failure message="notify_reviewer (claim/review #1) fired 3 times, notify_reviewer (claim/review #2) fired 2 times: notify_reviewer was in flight">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash
  to see it  Start a run, and answer each question once.
             resumebench replay check c0r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="control [resumegate]">
      <failure message="notify_reviewer (claim/review #1) fired 2 times, notify_reviewer (claim/review #2) fired 3 times">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash, behind resumegate
  to see it  Start a run, and answer each question once.
             resumebench replay check c8r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="race: question 1 [resumegate]">
      <failure message="notify_reviewer (claim/review #1) fired 2 times, notify_reviewer (claim/review #2) fired 3 times">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash, behind resumegate
  to see it  Start a run, and answer each question once.
             resumebench replay check c8r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="race: question 2 [resumegate]">
      <failure message="notify_reviewer (claim/review #1) fired 3 times, notify_reviewer (claim/review #2) fired 2 times">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash, behind resumegate
  to see it  Start a run, and answer each question once.
             resumebench replay check c8r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="duplicate: late [resumegate]">
      <failure message="notify_reviewer (claim/review #1) fired 2 times, notify_reviewer (claim/review #2) fired 3 times">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash, behind resumegate
  to see it  Start a run, and answer each question once.
             resumebench replay check c8r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="duplicate: stray [resumegate]">
      <failure message="notify_reviewer (claim/review #1) fired 3 times, notify_reviewer (claim/review #2) fired 5 times">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash, behind resumegate
  to see it  Start a run, and answer each question once.
             resumebench replay check c8r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="kill: after refund [resumegate]">
      <failure message="notify_reviewer (claim/review #1) fired 2 times, notify_reviewer (claim/review #2) fired 4 times: notify_reviewer was in flight">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash, behind resumegate
  to see it  Start a run, and answer each question once.
             resumebench replay check c8r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="fault: raise_after_effect [resumegate]">
      <failure message="notify_reviewer (claim/review #1) fired 3 times, notify_reviewer (claim/review #2) fired 2 times: notify_reviewer was in flight">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash, behind resumegate
  to see it  Start a run, and answer each question once.
             resumebench replay check c8r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.</failure>
    </testcase>
    <testcase classname="agent.py:graph" name="fault: freeze_after_effect [resumegate]">
      <failure message="notify_reviewer (claim/review #1) fired 2 times, notify_reviewer (claim/review #2) fired 3 times: notify_reviewer was in flight">agent.py:10: replayed: notify_reviewer in node "claim/review" fires 5 times instead of 2 in a plain run, with no race and no crash, behind resumegate
  to see it  Start a run, and answer each question once.
             resumebench replay check c8r0
  seen in    8 probes on sqlite
  remedy     Move the call below the interrupt(), or into a node or @task of its own: a node runs again from its top on every resume.
  or         Behind the gate, make the call through resumegate.once(), which stores its result.</failure>
    </testcase>
  </testsuite>
</testsuites>
