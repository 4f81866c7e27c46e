# Chinese for each English message. `{name}` stands for a value, and `{1}`, `{2}`, ... for the tags of a template.
# tests/test_translation.py prints the lines that are missing here, and those that nothing uses.
What is left for the owner of an Ascend chip: 留给昇腾芯片持有者的工作
opgen has run the Ascend C only on its own model. It has not met CANN's compiler or a chip.: opgen 只在自己的模型上运行过这些 Ascend C 代码，它们尚未经过 CANN 编译器，也未在芯片上运行。
? 'With the CANN toolkit alone, this builds and installs the package, looks for the aclnn symbols, and builds the PyTorch binding:'
: 只需 CANN 工具包，下面的命令即可构建并安装算子包、查找 aclnn 符号，并构建 PyTorch 绑定：
To contribute it to CANN ops-nn, take these steps.: 要贡献到 CANN ops-nn，请执行以下步骤。
To do: 要做的事
Write the folders under `experimental/{1}`: 把算子目录写到 `experimental/{1}` 下
Build the package, in ops-nn: 在 ops-nn 中构建算子包
Install it: 安装
Find both aclnn symbols: 确认两个 aclnn 符号都在
Run the example: 运行示例
Run the unit tests: 运行单元测试
The backward of `{1}`.: '`{1}` 的反向。'
'`opgen export {1} --to OPS_NN` writes this operator into CANN ops-nn, as `experimental/{2}/{3}`.': '`opgen export {1} --to OPS_NN` 会把这个算子写入 CANN ops-nn 的 `experimental/{2}/{3}`。'
? 'opgen runs this code on its own model of the Ascend C API. That is simulation: as generated, the code has not met CANN''s compiler or a chip.'
: opgen 在自己的 Ascend C API 模型上运行这些代码。这只是模拟：生成的代码尚未经过 CANN 编译器，也未在芯片上运行。
Product support: 产品支持情况
Product: 产品
SoC: SoC
Supported: 是否支持
Dtypes: 数据类型
Files: 文件
Path: 路径
Holds: 内容
The C API: C 接口
A call that checks its result: 一次会检查结果的调用
The definition, shape inference and tiling: 算子定义、形状推导和 Tiling
The kernels: 内核
Unit tests of the host and the kernels: 主机侧和内核的单元测试
aclnn{1}: aclnn{1}
Function: 功能说明
Prototypes: 函数原型
The first call plans the launch and says how much workspace it needs. The second runs it on the stream.: 第一段接口规划启动参数并给出所需的 workspace 大小，第二段接口在流上执行。
Tensor: 张量
Direction: 方向
Meaning: 含义
input{1}output: 输入{1}输出
Constraints: 约束说明
Tensors have the format ND, and outputs are contiguous.: 张量的格式为 ND，输出是连续的。
A call that does not fit gets a status other than `ACLNN_SUCCESS` from the first phase.: 不满足约束的调用，第一段接口返回的状态不是 `ACLNN_SUCCESS`。
'[The example](../examples/test_aclnn_{1}.cpp) is a whole program.': '[示例](../examples/test_aclnn_{1}.cpp)是一个完整的程序。'
Operators: 算子
Delivery checklist of `{1}`: '`{1}` 交付检查清单'
'`opgen verify {1}` works through this list, and says for each item whether it ran on the chip or in simulation.': '`opgen verify {1}` 会逐项检查本清单，并说明每一项是在芯片上还是在模拟中运行的。'
? '**Core files**: README, REPORT, `__init__.py`, reference, registration, example, kernels and tests exist and match the spec.'
: '**核心文件**：README、REPORT、`__init__.py`、参考实现、注册、示例、内核和测试齐全，且与规格一致。'
? '**Three test levels**: [kernel](test/kernel_level.py), [op](test/op_level.py) and [framework](test/framework_level.py) pass, with hits counted.'
: '**三级测试**：[内核层](test/kernel_level.py)、[算子层](test/op_level.py)和[框架层](test/framework_level.py)全部通过，并统计了命中次数。'
'**Performance beside native**: [bench_perf.py](script/bench_perf.py) has run on the chip.': '**与原生对比的性能**：[bench_perf.py](script/bench_perf.py) 已在芯片上运行。'
'**Golden data**: all {1} [cases](goldendata/README.md) pass.': '**黄金数据**：全部 {1} 个[用例](goldendata/README.md)通过。'
'**Packaging**: the operator loads as a package, as a script and by file path.': '**打包**：算子可以作为包、作为脚本以及按文件路径加载。'
? '**Platform docs**: [PLATFORM.md](PLATFORM.md) has a section for each platform, and [MERGE.md](MERGE.md) the steps of a port.'
: '**平台文档**：[PLATFORM.md](PLATFORM.md) 中每个平台各有一节，[MERGE.md](MERGE.md) 列出移植步骤。'
'**Signature**: each port is signed by the author of its commit.': '**署名**：每个移植都由其提交的作者署名。'
Porting `{1}` to another platform: 把 `{1}` 移植到其他平台
Step: 步骤
What it takes: 要做的事
Who does it: 由谁完成
1. Golden data: 1. 黄金数据
Reuse the {1} cases of [inputs_spec.yaml](goldendata/inputs_spec.yaml) as they are.: 原样复用 [inputs_spec.yaml](goldendata/inputs_spec.yaml) 中的 {1} 个用例。
opgen: opgen
2. Kernel: 2. 内核
Add `kernel/<platform>.py` with its tiles. The other platforms' kernel files stay byte-identical.: 添加 `kernel/<platform>.py` 及其分块参数。其他平台的内核文件逐字节保持不变。
3. Facade: 3. 统一入口
List the platform in [kernel/platform.py](kernel/platform.py).: 在 [kernel/platform.py](kernel/platform.py) 中列出该平台。
4. Registration: 4. 注册
'[register.py](register.py) takes the platform''s dispatch key from its profile.': '[register.py](register.py) 从平台配置中取得分发键。'
5. Probe: 5. 探测
The profile says how to recognise the chip.: 平台配置说明如何识别该芯片。
6. Three levels: 6. 三级测试
Run them in simulation, and then on the chip with the same `opgen verify`.: 先在模拟中运行，再用同一条 `opgen verify` 在芯片上运行。
opgen simulates; the chip's owner runs them on the chip: opgen 负责模拟；芯片持有者在芯片上运行
7. Docs: 7. 文档
Add the platform to [PLATFORM.md](PLATFORM.md), [README.md](README.md) and [REPORT.md](REPORT.md).: 把该平台加入 [PLATFORM.md](PLATFORM.md)、[README.md](README.md) 和 [REPORT.md](REPORT.md)。
opgen; findings go in the platform's `notes` in the spec: opgen；新的发现写入规格中该平台的 `notes`
Then work through [CHECKLIST.md](CHECKLIST.md).: 然后逐项完成 [CHECKLIST.md](CHECKLIST.md)。
Platforms of `{1}`: '`{1}` 的平台'
? Every platform shares the [reference](reference.py), the [registration](register.py), the tests and the {1} golden cases. What is bound to a chip is below. [MERGE.md](MERGE.md) says how to add one.
: 所有平台共用[参考实现](reference.py)、[注册](register.py)、测试和 {1} 个黄金用例。与芯片绑定的内容见下文。添加平台的方法见 [MERGE.md](MERGE.md)。
Binding: 绑定项
Backend: 后端
Kernel: 内核
'{1}, in [kernel/{2}.py](kernel/{3}.py)': '{1}，位于 [kernel/{2}.py](kernel/{3}.py)'
Device: 设备
'`{1}`{2}, from `{3}`': '`{1}`{2}，由 `{3}` 提供'
Dispatch key: 分发键
Synchronisation: 同步
'`torch.{1}.synchronize()`{2}, then one element read back': '`torch.{1}.synchronize()`{2}，然后回读一个元素'
Set before `import torch`: 在 `import torch` 之前设置
Use: 用法
'With the folder that holds `{1}/` on the import path:': 把 `{1}/` 所在的目录加入导入路径后：
the kernel of the tensors' platform, with autograd: 运行张量所在平台的内核，支持自动微分
each call of {1} that the kernel serves adds 1 to counter["n"]: 内核每处理一次 {1} 调用，counter["n"] 加 1
'This operator cannot be registered: `register_a1` checks its arguments and then raises `NotImplementedError`.': 此算子无法注册：`register_a1` 检查参数后抛出 `NotImplementedError`。
Differences from the native operator: 与原生算子的差异
Platforms: 平台
Platform: 平台
Test: 测试
Command: 命令
Does: 作用
the whole [checklist](CHECKLIST.md), simulating the chips that are absent: 完整的[检查清单](CHECKLIST.md)，本机没有的芯片用模拟代替
the three test levels, on a chip that is present: 在本机的芯片上运行三级测试
the [golden data](goldendata/README.md): '[黄金数据](goldendata/README.md)'
timings beside the native operator: 与原生算子对比的耗时
'[REPORT.md](REPORT.md) says what has been measured, and [MERGE.md](MERGE.md) how to add a platform.': 已测得的结果见 [REPORT.md](REPORT.md)，添加平台的方法见 [MERGE.md](MERGE.md)。
Report on `{1}`: '`{1}` 报告'
Three levels: 三级测试
Golden data: 黄金数据
Performance: 性能
Times native speed: 相对原生的速度倍数
Report: 报告
'[test-report.md](reports/test-report.md)': '[test-report.md](reports/test-report.md)'
the three test levels: 三级测试
the golden data: 黄金数据
the whole account, from environment to conclusion: 从环境到结论的完整记述
Golden data of `{1}`: '`{1}` 的黄金数据'
'[inputs_spec.yaml](inputs_spec.yaml) lists {1} cases, judged by the `{2}` rule. Every platform is held to the same data.': '[inputs_spec.yaml](inputs_spec.yaml) 列出 {1} 个用例，按 `{2}` 规则判定。所有平台使用同一份数据。'
? '`python script/gen_golden.py` writes `data/` and `index.json`, and `opgen verify` does so when they are missing or stale. Both are a local cache that git ignores. Each case is drawn on the CPU from integer random bits, seeded by its id.'
: '`python script/gen_golden.py` 生成 `data/` 和 `index.json`；它们缺失或过期时，`opgen verify` 也会生成。两者都是本地缓存，git 会忽略。每个用例以其编号为种子，在 CPU 上由整数随机位生成。'
Accuracy of `{1}`: '`{1}` 的精度'
Every platform is held to the same {1} [golden cases](../goldendata/README.md), by the `{2}` rule.: 所有平台使用同样的 {1} 个[黄金用例](../goldendata/README.md)，按 `{2}` 规则判定。
Result: 结果
Detail: 详情
Development report on `{1}`: '`{1}` 开发报告'
1. Environment: 1. 环境
Chip: 芯片
Recorded: 记录日期
With: 所用环境
2. Definition: 2. 定义
3. Implementation: 3. 实现
4. Verification: 4. 验证
'[Three levels](test-report.md)': '[三级测试](test-report.md)'
'[Golden data](accuracy.md)': '[黄金数据](accuracy.md)'
5. Performance: 5. 性能
'[Performance](performance.md)': '[性能](performance.md)'
6. Risks: 6. 风险
The tests cover the listed cases, and no shape or value beyond them.: 测试只覆盖所列用例，不涉及其他形状或数值。
No fresh record shows it passing on the chip for {1}.: 没有未过期的记录表明它在这些平台的芯片上通过：{1}。
7. Conclusion: 7. 结论
It has passed the three levels and the golden data on the chip on {1} of {2} platforms.: '{2} 个平台中，有 {1} 个已在芯片上通过三级测试和黄金数据。'
Performance of `{1}`: '`{1}` 的性能'
? Each time is the median of single calls, with a wait for the device after each. Speedup is native time over ours. Simulation gives no figures.
: 每个耗时都是单次调用的中位数，每次调用后等待设备完成。加速比是原生耗时除以本实现的耗时。模拟不给出任何数字。
Native is `{1}` with nothing registered.: 原生指未做任何注册时的 `{1}`。
Native is the [reference](../reference.py), run one torch operator at a time on the same device.: 原生指[参考实现](../reference.py)，在同一设备上逐个运行 torch 算子。
Case: 用例
Ours, ms: 本实现，ms
Ours, GB/s: 本实现，GB/s
Native, ms: 原生，ms
Native, GB/s: 原生，GB/s
Speedup: 加速比
Warm-ups + runs: 预热 + 运行次数
Test report on `{1}`: '`{1}` 测试报告'
Level: 层级
Holds the operator to: 检验内容
the reference, on odd, empty and strided inputs, with guarded outputs and gradients: 在不规则、空和带步长的输入上与参考实现一致，并检查输出越界和梯度
one hit for each call in grad mode, `no_grad` and `inference_mode`: 在梯度模式、`no_grad` 和 `inference_mode` 下，每次调用命中一次
the results and gradients of a small model that calls it: 调用它的小模型的结果与梯度
'`{1}` on {2}': '{2} 上的 `{1}`'
This platform is not measured. `opgen verify {1} --platform {2} --record` records it.: 此平台尚未测量。`opgen verify {1} --platform {2} --record` 会记录结果。
Recorded on {1}, on the chip.: 记录于 {1}，在芯片上运行。
Recorded on {1}, in simulation, which is no test of the chip.: 记录于 {1}，在模拟中运行，不等于在芯片上测试。
Check: 检查项
Environment: 环境
Recorded with: 记录时的取值
? '[PLATFORM.md](../PLATFORM.md#{1}) says how the kernel is bound to the chip, and [performance.md](performance.md#{2}) has its timings.'
: 内核与芯片的绑定见 [PLATFORM.md](../PLATFORM.md#{1})，耗时见 [performance.md](performance.md#{2})。
What changes: 变更内容
Delivery checklist: 交付检查清单
Replace this list with the output of `opgen verify --markdown`, which ticks what it has proved.: 请用 `opgen verify --markdown` 的输出替换此列表，它会勾选已证实的各项。
Core files: 核心文件
Three test levels: 三级测试
Performance beside native: 与原生对比的性能
Packaging: 打包
Platform docs: 平台文档
Signature: 署名
What has run on a chip: 哪些已在芯片上运行
Name each chip, and say what has run only in simulation.: 请列出每种芯片，并说明哪些只在模拟中运行过。
starts an operator: 新建一个算子
ports it to another chip: 把它移植到另一种芯片
brings `generated/` up to date after you edit a spec: 修改规格后更新 `generated/`
runs the delivery checklist, simulating the chips that are absent: 运行交付检查清单，本机没有的芯片用模拟代替
installs the operators: 安装算子
imports one in Python: 在 Python 中导入一个算子
Commit both `specs/` and `generated/`, and edit only `specs/`.: '`specs/` 和 `generated/` 都要提交，但只编辑 `specs/`。'
The gradient of a result, in its shape.: 结果的梯度，形状与结果相同。
The formula's `{name}`.: 公式中的 `{name}`。
'{block} elements: {parts} = {total} B': '{block} 个元素：{parts} = {total} B'
input queue: 输入队列
result queue: 结果队列
scratch: 暂存区
row values: 行值
temporaries: 临时量
masks: 掩码
opgen's own model of the API, which is neither CANN's compiler nor a chip: opgen 自己的 API 模型，既不是 CANN 编译器，也不是芯片
Backward: 反向
Why not Ascend C: 未用 Ascend C 的原因
the formula {reason}: 公式{reason}
opgen writes none for the {name} recipe: opgen 不为 {name} 配方生成此类内核
uses `{name}`: 用到了 `{name}`
"Null for tensors in their own shapes. Otherwise each tensor is its bytes, as uint8, and this gives the sizes, dtypes and strides, as `BindBytes` in `call_binding.h` reads them.": "张量按自身形状传入时为空。否则每个张量以 uint8 字节传入，由它给出尺寸、数据类型和步长，格式见 `call_binding.h` 中的 `BindBytes`。"
"Without `layoutOptional`, the tensors that follow the spec's dtypes have the same one. The kernel computes in float32 and rounds once.": "不传 `layoutOptional` 时，取规格数据类型的各张量须为同一类型。内核以 float32 计算，只舍入一次。"
"The gradient of a broadcast tensor has the tensor's shape. If it is given the broadcast shape instead, it is not summed.": "被广播的张量，其梯度与它同形；若改传广播后的形状，则不求和。"
"sums": "累加和"
"adds up integers that float32 may not hold": "累加 float32 可能容纳不下的整数"
"has a tensor of more than {count} dimensions": "含有超过 {count} 维的张量"
has a matrix product: 含有矩阵乘法
"uses `{name}` on floats": "对浮点数使用了 `{name}`"
"uses `{name}` on integers": "对整数使用了 `{name}`"
"What the forward has saved. If it is empty, it is worked out again.": "前向保存的值。为空时重新计算。"
"One number for the backward. Empty if it is not wanted.": "留给反向的一个数。不需要时为空。"
"The gradient of `{name}`. Empty if it is not wanted.": "`{name}` 的梯度。不需要时为空。"
"A result, with all the leading dimensions that the inputs broadcast to.": "一个结果，带有各输入广播后的全部前导维度。"
"One zero, which becomes 1 if an index is out of range. If it is empty, the kernel stops instead.": "一个 0，索引越界时变为 1。若它为空，内核改为中止。"
"The same tensor, which is changed in place.": "同一个张量，被原地修改。"
"A dtype that the formula converts to, as `Dtype` in `tile_layout.h` counts.": "公式要转换到的数据类型，取 `tile_layout.h` 中 `Dtype` 的序号。"
"0 if that tensor is not given. It is then empty.": "未给出该张量时为 0，此时它为空。"
"the formula {reason}, which only the scalar unit can do": "公式{reason}，而这只能由标量单元完成"
"Forward stages": "前向阶段数"
"computes with integers that float32 may not hold": "用 float32 可能容纳不下的整数计算"
"reduces or ranks integers that float32 may not hold": "对 float32 可能容纳不下的整数做归约或排名"
"reads or writes `{name}` out of its order in memory": "不按内存顺序读写 `{name}`"
0 if that result is unused. Its gradient is then zeros.: 该结果未被使用时为 0，此时其梯度为全零。
'`{text}`, in double.': 以双精度计算的 `{text}`。
'`{text}`, in double. `rounded` is to the dtype of the tensor that it is compared with.': 以双精度计算的 `{text}`。`rounded` 指舍入到与之比较的张量的数据类型。
CANN operators: CANN 算子
On-chip memory: 片上内存
Cores: 核数
those that the chip reports, and at most {count}: 取芯片报告的核数，至多 {count} 个
all that the chip reports: 芯片报告的全部核
Simulation: 模拟
Backward UB, {dtypes}: 反向 UB，{dtypes}
Forward UB, {dtypes}: 前向 UB，{dtypes}
the native gradient: 原生梯度
autograd through the reference: 对参考实现做自动微分
Forward: 前向
'`{place}`, beside the spec': 规格旁的 `{place}`
the same file: 同一文件
the reference: 参考实现
up to {factor} times smaller, as the compiler pads each row and each strided element to {alignment} B: 最多缩小到 1/{factor}，因为编译器把每一行和每个跨步元素填充到 {alignment} B
'{size} of {name} − {reserve} reserve = {usable}': '{name} {size} − 预留 {reserve} = {usable}'
'{block} elements × {values} live values × {width} B × {buffers} buffer(s) = {used}': '{block} 个元素 × {values} 个活跃值 × {width} B × {buffers} 份缓冲 = {used}'
Attribute: 属性
Forward launches: 前向启动次数
Forward tile: 前向分块
Grid: 网格
at most {count} programs, each looping over its tiles: 至多 {count} 个程序，各自循环处理自己的分块
'{size} of {name}': '{name} {size}'
Backward tile: 反向分块
Narrow or strided tiles: 窄分块或跨步分块
torch operators in float32: 以 float32 执行的 torch 算子
the derived gradient, as torch operators: 推导出的梯度，由 torch 算子实现
always in {passes}: 总是分块处理 {passes}
'{count} passes': '{count} 遍'
one pass: 1 遍
Products: 矩阵乘
in tiles of their own, which each call fits to the shared memory: 另用分块，每次调用按共享内存选定
in tiles of at most that size: 分块不超过上述大小
Scores or logits: 分数或 logits
reduced tile by tile as they are computed: 边计算边逐块归约
Rows: 行
up to {columns} columns in one sweep, longer ones in {passes}: 至多 {columns} 列的行一遍完成，更长的分块处理 {passes}
not measured: 未测量
stale: 已过期
passed in simulation: 模拟通过
FAILED in simulation: 模拟失败
passed on the chip: 芯片上通过
FAILED on the chip: 芯片上失败
A Triton store that narrows to bfloat16 is wrong, so torch narrows a float32 result.: Triton 收窄为 bfloat16 的存储结果有误，因此由 torch 收窄 float32 结果。
The chip has no channels-last layout, so the native kernel answers a call for one.: 该芯片没有 channels-last 布局，因此这类调用交给原生内核。
A kernel cannot raise an error, so the host checks indices, which waits for the device.: 内核无法报错，因此由主机检查索引，这需要等待设备。
'`tl.sum` over a masked load is wrong, so reductions load whole tiles, unmasked, and add up in two stages.': 对带掩码的加载做 `tl.sum` 结果有误，因此归约不带掩码地加载整块，并分两级求和。
A cast to 8 bits takes the memory of 32 rows, so a wide tile is one row, and is flattened for it.: 转换到 8 位时按 32 行占用内存，因此较宽的分块只取一行，并先展平。
The compiler stops at a negative offset and at interleaved stores, so they add a 0 that it cannot see.: 编译器遇到负偏移或交错存储会出错，因此这些地址加上一个它看不出的 0。
Triton refuses float8, so a formula that names it gets another kind of kernel.: Triton 不接受 float8，因此用到它的公式改用其他类型的内核。
Triton cannot compile an indexed load of a single row, so a tile has two rows at least.: Triton 无法编译只取一行的索引加载，因此每个分块至少有两行。
The native embedding backward lacks this option, so the backend scales the gradient itself.: 原生 embedding 反向没有此选项，因此由后端自行缩放梯度。
'`sparse=True` works forward and raises `NotImplementedError` backward.': '`sparse=True` 的前向可用，反向抛出 `NotImplementedError`。'
A strided cast to a wider dtype faults in Triton, so the native kernel does it.: 在 Triton 中带步长地转换到更宽的数据类型会出错，因此交给原生内核。
on the chip: 在芯片上
simulated: 模拟
compiled only: 仅编译
'{verdict}: {passed} checks passed, {failed} failed, {waiting} not run.': '{verdict}：{passed} 项通过，{failed} 项失败，{waiting} 项未运行。'
FAILED: 失败
not run: 未运行
Simulated means run on a stand-in, and not tested on the chip.: 模拟指在替身设备上运行，并未在芯片上测试。
({place}): （{place}）
'{words}: {platforms}': '{words}：{platforms}'
OK: 通过
'not run: {reason}': 未运行：{reason}
'{label}: {text}': '{label}：{text}'
timed, with no native figure beside it: 已计时，但没有可对比的原生数字
'{word}: {case} is {share} slower than the baseline ({now} ms, was {then}), at best in {rounds} rounds': '{word}：{case} 在 {rounds} 轮中最好的一轮仍比基线慢 {share}（现为 {now} ms，原为 {then}）'
'{speedups} times native speed': 速度为原生的 {speedups} 倍
'{name} {then} (here {now})': '{name} {then}（本机为 {now}）'
'no `bench` case could be timed: {reason}': 没有任何 `bench` 用例能够计时：{reason}
the baseline: 基线
'{what} was made with {differences}': '{what}的生成环境是 {differences}'
the new baseline: 新基线
'larger cases left to `--record`: {count}': 留给 `--record` 的较大用例：{count}
'NEW: not gated, for want of a baseline from this kind of chip': NEW：没有同类芯片的基线，不做门禁
'NEW, so not gated: {count} timings that the baseline lacks': NEW，不做门禁：基线中没有的 {count} 项计时
'OK: within 20% of the baseline': OK：与基线相差不超过 20%
'FAIL: {case} no longer runs: {why}': FAIL：{case} 无法再运行：{why}
within 30% of the baseline: 与基线相差不超过 30%
none: 无
'by the record of {date}: {detail}': 依据 {date} 的记录：{detail}
it passed only in simulation, and {reason}; the chip's owner runs `{command}`: 只在模拟中通过，且{reason}；请芯片持有者运行 `{command}`
there is no record from the chip: 没有来自芯片的记录
its record lacks this check: 其记录中没有此项检查
its record is stale: 其记录已过期
a fresh record of {date} is from {chip}: '{date} 有一份来自 {chip} 的未过期记录'
the record: 记录
Compiled with no device: 无设备编译
'to reproduce: `{command}`': 复现：`{command}`
its owner runs `{command}`: 请芯片持有者运行 `{command}`
signed by {email}, but {other} added that in {commit}: 署名为 {email}，但它是 {other} 在 {commit} 中加入的
the spec names no `author` for {platforms}: 规格中这些平台没有 `author`：{platforms}
kernel/{name} does not carry the signature; run `opgen generate`: kernel/{name} 没有带上署名；请运行 `opgen generate`
there is no git repository to hold the signature against: 没有可用来核对署名的 git 仓库
the signature is not committed yet: 署名尚未提交
only a merge added the signature: 署名只出现在一次合并中
this shallow clone lacks the commit that added it; run `git fetch --unshallow`: 此浅克隆缺少加入署名的提交；请运行 `git fetch --unshallow`
signed by {email}, the author of {commit}: 署名为 {email}，即 {commit} 的作者
'not what the spec yields: {names}; run `opgen generate`': 与规格生成的结果不符：{names}；请运行 `opgen generate`
a section for each platform, and no broken link: 每个平台各有一节，且没有失效的链接
'{name} is missing or empty': '{name} 缺失或为空'
all {count} are there: '{count} 个文件齐全'
'{names} and {count} more': '{names} 及另外 {count} 个'
the files are what the spec yields: 文件与规格生成的结果一致
PLATFORM.md has no section for {platform}: PLATFORM.md 中没有 {platform} 的一节
there is no {folder}; run `opgen generate`: 没有 {folder}；请运行 `opgen generate`
MERGE.md lacks the {count} steps of a port: MERGE.md 缺少移植的 {count} 个步骤
the vendor's operator did not run; torch's CPU kernel stood in: 厂商的算子没有运行，由 torch 的 CPU 内核代替
needs the chip ({absence}): 需要芯片（{absence}）
Calls that the kernel does not serve: 内核不处理的调用
Each adds 1 to `counter["fallback"]`, and to its reason in `registration.fallbacks`.: 每次这样的调用都使 `counter["fallback"]` 加 1，并按原因计入 `registration.fallbacks`。
Importing defines `torch.ops.{1}.{2}`.: 导入时即定义 `torch.ops.{1}.{2}`。
'It has {1}. Another is added like this one:': 现有平台：{1}。添加其他平台的方法如下例：
On {1}, {2}.: 在 {1} 上，{2}。
Repeat those with `--soc` for {1}.: 带 `--soc` 的步骤还需对 {1} 各执行一次。
'The record of {1} is stale: the code or the cases have changed since.': '{1} 的记录已过期：此后代码或用例有所改变。'
'These are an error:': 以下调用会报错：
'It changes these arguments in place: `{1}`.': 以下参数会被原地修改：`{1}`。
a written tensor that shares memory: 被写入的张量存在内存重叠
1 if `{test}`, and else 0.: 若 `{test}` 则为 1，否则为 0。
'The same kernels serve `{1}`.': 同一组内核也服务于 `{1}`。
'These arguments get no gradient: `{1}`.': 以下参数没有梯度：`{1}`。
'These go to the native kernel:': 以下调用交给原生内核：
'These run the [reference](reference.py):': 以下调用运行[参考实现](reference.py)：
? '`opgen verify {1} --record` fills in the rows. A row is stale once the cases have changed, or any code that its platform runs, the runtime''s included. Simulation runs the same code on a stand-in, and is no test of the chip.'
: '`opgen verify {1} --record` 会填写各行。用例或该平台运行的任何代码（包括运行时）一旦改变，这一行即过期。模拟是在替身设备上运行同一份代码，不等于在芯片上测试。'
'`{name}` other than {value}': '`{name}` 不是 {value}'
a Python number in place of a tensor, and for a composite operator a subclass or a transform: 以 Python 数值代替张量；对复合算子，还有张量子类和函数变换
a destination whose elements may share memory, with each other or with the source: 目标张量的元素之间或与源张量之间可能共用内存
a dtype that the table of platforms does not list, or tensors on two devices: 平台表中未列出的数据类型，或张量位于两个设备上
a layout or a cast that [PLATFORM.md](PLATFORM.md) says the chip lacks: '[PLATFORM.md](PLATFORM.md) 指明芯片不支持的布局或类型转换'
a table without two dimensions, or indices that are neither int32 nor int64: 表不是二维的，或索引既非 int32 也非 int64
custom (starter): custom（初始版本）
forward-mode derivatives, and `torch.func` transforms that differentiate: 前向模式求导，以及涉及求导的 `torch.func` 变换
in a Triton kernel, a cast from floating point to an integer: 在 Triton 内核中，从浮点数到整数的转换
in a `torch` kernel, what `supports` in [reference.py](reference.py) rejects: 在 `torch` 内核中，被 [reference.py](reference.py) 的 `supports` 拒绝的调用
'nothing to draw: no training, a probability of 1 or out of range, or no element': 无需抽样：不在训练模式、概率为 1 或越界，或没有元素
'on {platform}: {reason}': 在 {platform} 上：{reason}
a size that the formula reduces, cuts or indexes by, if it is 0, negative, or a 1 that broadcasts: 公式用于归约、切分或索引的大小为 0、为负数，或是被广播的 1
a vector as an undeclared factor of a product: 乘积中未声明的因子是向量
"attention with no keys, or with heads wider than {count}": "没有键的注意力，或头宽度超过 {count} 的注意力"
tensors that do not all broadcast together, or of which only some are empty: 各张量不能一起广播，或只有部分张量为空
a written tensor that shares memory, or whose leading dimensions do not merge: 被写入的张量共享内存，或其前导维度无法合并
'undeclared integers: int8 with uint8, or a tensor with a wider one that has no dimensions': 未声明的整数：int8 与 uint8 相遇，或张量与更宽的零维张量相遇
"in Ascend C, arithmetic on undeclared integers alone, counts from 2²⁴ up, and a `topk` of more than 1024": "在 Ascend C 中：只涉及未声明整数的运算、不小于 2²⁴ 的计数，以及超过 1024 个的 `topk`"
a dtype or a shape that differs from the spec's `tensors`: 数据类型或形状与规格的 `tensors` 不符
"in a kernel that takes no `usage`: mixed or integer dtypes, and any dimension but the last": 在不接收 `usage` 的内核中：数据类型不一致或为整数，以及最后一维以外的维度
what torch's own CPU kernel refuses or warns about, and an `out` that overlaps an argument: torch 自身的 CPU 内核会报错或警告的调用，以及与参数重叠的 `out`
for a composite operator, a subclass or a transform: 对复合算子，张量子类和函数变换
the formula leaves the type of `{name}` to each call: 公式中 `{name}` 的类型由每次调用决定
the custom kernel is still its starter, a copy of the generated `{kind}` kernel: 自定义内核仍是初始版本，即生成的 `{kind}` 内核的副本
the custom kernel is still its starter, which only calls the reference: 自定义内核仍是初始版本，只调用参考实现
'the record of {date} is stale: the code or the cases have changed since': '{date} 的记录已过期：此后代码或用例有所改变'
PyTorch operators that opgen generates from the specs in `specs/`. `opgen list` shows them.: opgen 根据 `specs/` 中的规格生成的 PyTorch 算子，可用 `opgen list` 列出。
Each folder here is one operator, with a README of its own. `opgen list` shows their platforms and kernels.: 这里的每个目录是一个算子，各有自己的 README。`opgen list` 列出它们的平台和内核。
