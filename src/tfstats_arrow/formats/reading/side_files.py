"""Finds the side files of a dump, and those that TensorFlow, TensorBoard and XProf derive from a profile.

They hold nothing that the profile lacks. They go by name, as many are empty, and XProf's tables look like checkpoints.
"""

import re
from collections.abc import Collection

from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.formats.hlo import dumps
from tfstats_arrow.formats.trace_json.files import host_in

_DERIVED = re.compile(
    r"""(.*\.)?(
        # TensorFlow's profiler and the TPU's once wrote a file for each of TensorBoard's tools.
        (input_pipeline|overview_page|op_profile|memory_viewer|memory_profile|pod_viewer|tensorflow_stats|kernel_stats
            |tf_data_bottleneck_analysis|flat_profiler)\.(pb|json|json\.gz)
        # XProf keeps these as a cache, once it has opened the profile.
        |((flat_)?op_stats(_v\d+)?|dcn_collective_stats|smart_suggestion|llo_xplane|NO_MODULE\.hlo_proto)\.pb
        |SSTABLE|tracetable
    )""",
    re.VERBOSE,
)
_PROGRAM = ".hlo_proto.pb"  # XProf's copy of a program in the profile
_PROFILES = (".xplane.pb", ".xplane.pb.gz")


def side_files(files: Collection[Place], named: Collection[Place]) -> set[Place]:
    """Return the side files among all that are to be read. `named` has those that the user named outright.

    A name alone is no proof, so the file must also come with a profile of its folder, or be found where profiles go.
    """
    recordings = [file for file in files if host_in(file.name)]
    with_recording = {file.parent for file in recordings}
    with_programs = {file.parent for file in recordings if file.name.endswith(_PROFILES)}

    def is_side_file(file: Place) -> bool:
        if _DERIVED.fullmatch(file.name):
            in_logs = file.parent.parts[-3:-1] == ("plugins", "profile")
            return file.parent in with_recording or (in_logs and file not in named)
        return file.name.endswith(_PROGRAM) and file.parent in with_programs

    return set(filter(is_side_file, files)) | dumps.left_out(files)
